"""The `parts` method, which is the default. It scores an image from the dual encoder's patch tokens."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from weakref import WeakKeyDictionary

from vadscore.engine.images.extraction import ModelInput, get_batch_size
from vadscore.engine.images.method import Method, NormalModel
from vadscore.engine.images.parts_model import PartsModel
from vadscore.engine.images.token_tower import TokenTower
from vadscore.engine.images.tokens import PatchTokens
from vadscore.engine.scorer import Scorer
from vadscore.engine.scoring.settings import Settings
from vadscore.errors import UsageError
from vadscore.models.checkpoint import Checkpoint

_TOWERS = WeakKeyDictionary[Scorer, TokenTower]()


@dataclass(frozen=True)
class Parts(Method):
    name = "parts"
    stored_data = "the normal images' patch features"
    required_graph = "image"
    model_description = "a dual encoder"
    scoring_min_mass = None
    target_held_out_count = 400

    def apply_defaults(self, settings: Settings) -> Settings:
        if settings.backend not in (None, "onnx"):
            raise UsageError(f"the method parts runs on the onnx backend, not on {settings.backend}")
        if option := settings.generative_option or ("--max-pixels" if settings.max_pixels else None):
            raise UsageError(f"{option} is for a generative model, and the method parts runs a dual encoder")
        # Setting `skip_still` selects the default dual encoder, and has no effect on an image.
        return replace(settings, backend="onnx", device=settings.device or "cpu", skip_still=not settings.model)

    def require_model(self, checkpoint: Checkpoint) -> None:
        super().require_model(checkpoint)
        if checkpoint.exported_precision:
            raise UsageError(
                f"{checkpoint.directory} is an exported directory, whose graphs give no patch tokens; "
                f"give --model the checkpoint, {checkpoint.name}"
            )

    def extract_features(self, scorer: Scorer, images: Sequence[ModelInput]) -> list[PatchTokens]:
        if scorer not in _TOWERS:
            tower = TokenTower(scorer.runtime_config)
            tower.check_once(get_batch_size(scorer))
            _TOWERS[scorer] = tower
        return _TOWERS[scorer].encode([image.window.load_pixels()[0] for image in images])

    def fit(self, scorer: Scorer, normal_features: Sequence[PatchTokens]) -> NormalModel:
        return PartsModel.fit(normal_features)

    def load_model(self, directory: Path) -> NormalModel:
        return PartsModel.load(directory)
