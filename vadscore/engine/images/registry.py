"""The available image methods, and the selection of one from a user's settings."""

from vadscore.engine.images.describe import Describe
from vadscore.engine.images.extraction import FeatureExtractor
from vadscore.engine.images.features import Features
from vadscore.engine.images.method import Method
from vadscore.engine.images.parts import Parts
from vadscore.engine.images.probe import Probe
from vadscore.engine.scorer import Scorer
from vadscore.engine.scoring.settings import Settings
from vadscore.errors import require_choice
from vadscore.models.checkpoint import Checkpoint, find_checkpoint

METHODS: dict[str, type[Method]] = {method_type.name: method_type for method_type in (Parts, Probe, Describe, Features)}
"""A model's default method is the first that supports it."""


def choose_method(method: str | Method | None, settings: Settings) -> Method:
    """Resolve `method`. The default is `parts`, or `probe` if `settings` need a generative model."""
    if isinstance(method, Method):
        return method
    if method is not None:
        require_choice("method", method, METHODS)
        return METHODS[method]()
    if model := settings.model:
        checkpoint = model if isinstance(model, Checkpoint) else find_checkpoint(model)
        return next(method_type for method_type in METHODS.values() if method_type.supports_model(checkpoint))()
    needs_generative_model = settings.generative_option or settings.max_pixels or settings.backend not in (None, "onnx")
    return Probe() if needs_generative_model else Parts()


def create_extractor(method: Method, settings: Settings) -> FeatureExtractor:
    """Create the feature extractor of `method`. The model is not loaded yet."""
    scorer = Scorer.from_settings(method.apply_defaults(settings))
    method.require_model(scorer.runtime_config.checkpoint)
    return FeatureExtractor(scorer)
