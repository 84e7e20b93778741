"""Resolves a model on the Hugging Face Hub, in a checkpoint directory or in an exported directory.

No code from a checkpoint is executed, and only safetensors weights are read. torch and transformers are imported
lazily, since they take seconds to load and a run on cached graphs needs neither.
"""

import json
import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from vadscore.errors import NotFoundError, UsageError, VadscoreError, require_extra
from vadscore.messages import get_first_line
from vadscore.models.cache import get_file_digest, get_or_compute
from vadscore.models.families import FAMILIES
from vadscore.models.kinds import DUAL_ENCODER, GENERATIVE, ModelKind
from vadscore.models.manifest import MANIFEST_NAME, read_manifest
from vadscore.store.files import compute_key

if TYPE_CHECKING:
    from vadscore.models.family import Family

SMALL_MODEL = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
LARGE_MODEL = "OpenGVLab/InternVL3_5-8B-HF"
SMALL_DUAL_ENCODER = "google/siglip2-base-patch16-224"
LARGE_DUAL_ENCODER = "google/siglip2-large-patch16-256"
DUAL_ENCODER_TYPE = "siglip"
SETTINGS_FILES = ("*.json", "*.jinja", "*.txt", "*.model")
"""The config, the processor and the tokeniser."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Checkpoint:
    name: str
    revision: str
    """The Hub's commit, or a digest of a local directory."""
    directory: Path
    model_type: str
    parameter_count: int
    exported_precision: str | None = None
    """The graphs' precision, if `directory` holds graphs instead of weights."""
    is_quantised: bool = False
    """Whether the weights are stored in low precision, as in AWQ, FP8 and bitsandbytes checkpoints."""
    is_trained: ClassVar[bool] = True

    @property
    def kind(self) -> ModelKind:
        return DUAL_ENCODER if self.model_type == DUAL_ENCODER_TYPE else GENERATIVE

    @property
    def is_dual_encoder(self) -> bool:
        return self.kind is DUAL_ENCODER

    @property
    def has_graphs(self) -> bool:
        """Whether the model can be exported to graphs. If not, only the transformers backend runs it."""
        return (self.model_type in FAMILIES or self.is_dual_encoder) and not self.is_quantised

    def require_graphs(self) -> None:
        if not self.has_graphs:
            description = "quantised already" if self.model_type in FAMILIES else f"a {self.model_type} model"
            raise UsageError(
                f"{self.name} is {description}, which only the transformers backend runs. "
                f"The other backends and export take checkpoints of {', '.join(FAMILIES)} that are not quantised"
            )

    @cached_property
    def family(self) -> "Family":
        from transformers import AutoConfig, AutoProcessor

        module, name = FAMILIES.get(self.model_type, "family.Family").split(".")
        with self._translate_load_errors():
            config = AutoConfig.from_pretrained(self.directory, trust_remote_code=False)
            processor = AutoProcessor.from_pretrained(self.directory, trust_remote_code=False)
        if not hasattr(processor, "video_processor"):
            raise _create_unknown_model_error(self.name, "the processor takes no video")
        family: Family = getattr(import_module(f"vadscore.models.{module}"), name)(config, processor)
        return family

    def load_model(self, dtype: str = "float32", device: str = "cpu") -> Any:
        """Load the stock generative model, with its family's patches applied."""
        from transformers import AutoModelForImageTextToText

        if self.exported_precision:
            source = self.name if Path(self.name).is_absolute() else f"{self.name}@{self.revision}"
            return find_checkpoint(source).load_model(dtype, device)
        model = self.load_pretrained(AutoModelForImageTextToText, dtype)
        self.family.patch(model)
        return model.to(device)

    def load_pretrained(self, model_class: Any, dtype: str) -> Any:
        """Load the weights on the CPU as `model_class`, a transformers class."""
        from transformers.utils.logging import disable_progress_bar

        disable_progress_bar()
        with self._translate_load_errors():
            # An explicit attn_implementation keeps a config from loading a kernel from the Hub.
            model, loading_info = model_class.from_pretrained(
                self.directory,
                dtype=dtype,
                attn_implementation="sdpa",
                use_safetensors=True,
                trust_remote_code=False,
                output_loading_info=True,
            )
        if loading_info["missing_keys"]:
            raise VadscoreError(f"{self.name}: the weights lack {', '.join(sorted(loading_info['missing_keys'])[:3])}")
        return model.requires_grad_(False).eval()

    @contextmanager
    def _translate_load_errors(self) -> Iterator[None]:
        from safetensors import SafetensorError

        try:
            yield
        except (OSError, ValueError, KeyError, TypeError, RuntimeError, ImportError, SafetensorError) as error:
            raise _create_unknown_model_error(
                self.name, f"transformers cannot load it ({get_first_line(error)})"
            ) from error


def find_checkpoint(model: str | Path) -> Checkpoint:
    """Resolve a model, downloading it on first use.

    Args:
        model: A checkpoint directory, an exported directory, or `ID` or `ID@REVISION` on the Hugging Face Hub.
            An ID is pinned to the revision that was first downloaded.

    Returns:
        The checkpoint. No weights are loaded.

    Raises:
        NotFoundError: `model` does not name a supported model.
        VadscoreError: The download failed, or a file is corrupt.
    """
    if Path(model).is_dir():
        directory = Path(model).resolve()
        name = str(directory)
        revision = None
    else:
        directory = Path(get_or_compute("models", str(model), partial(_download_checkpoint, str(model)), _has_weights))
        name = str(model).partition("@")[0]
        revision = directory.name
        # A run that resumes looks the model up by name and revision.
        get_or_compute("models", f"{name}@{revision}", lambda: str(directory), _has_weights)
    try:
        manifest = read_manifest(directory) if (directory / MANIFEST_NAME).exists() else None
        config = json.loads((directory / "config.json").read_bytes())
        model_type = config["model_type"]
        is_quantised = bool(config.get("quantization_config"))
        _reject_naflex(model, model_type)
        if manifest:
            name = manifest["model"]
            revision = manifest["revision"]
            parameter_count = manifest["parameters"]
            return Checkpoint(name, revision, directory, model_type, parameter_count, manifest["precision"])
        weight_paths = sorted(directory.glob("*.safetensors"))
        if not weight_paths:
            raise _create_unknown_model_error(model, "the directory has no safetensors weights")
        revision = revision or _compute_local_revision(directory)
        parameter_count = sum(map(_count_parameters, weight_paths))
        return Checkpoint(name, revision, directory, model_type, parameter_count, is_quantised=is_quantised)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise _create_unknown_model_error(model, f"not a checkpoint or an exported directory ({error})") from error


def _download_checkpoint(model: str) -> str:
    from huggingface_hub import hf_hub_download, snapshot_download

    name, _, revision = model.partition("@")
    # The config is fetched first, so that an unsupported model's weights are not downloaded.
    with _translate_download_errors(model):
        config = json.loads(Path(hf_hub_download(name, "config.json", revision=revision or None)).read_bytes())
    _reject_naflex(model, config.get("model_type"))
    if config.get("model_type") != DUAL_ENCODER_TYPE:
        require_extra("vlm", f"{name} is no dual encoder, and a generative model")
        from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES

        if config.get("model_type") not in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES:
            cause = "not a vision-language model in transformers' own format (such an ID often ends in -HF)"
            raise _create_unknown_model_error(model, cause)
    log.info("Fetching %s", model)
    with _translate_download_errors(model):
        patterns = ["*.safetensors", *SETTINGS_FILES]
        return str(snapshot_download(name, revision=revision or None, allow_patterns=patterns, ignore_patterns="*/*"))


@contextmanager
def _translate_download_errors(model: str) -> Iterator[None]:
    from huggingface_hub.errors import HFValidationError, RemoteEntryNotFoundError, RepositoryNotFoundError

    try:
        yield
    except (HFValidationError, RemoteEntryNotFoundError, RepositoryNotFoundError) as error:
        raise _create_unknown_model_error(
            model, f"not a directory, and could not be downloaded ({get_first_line(error)})"
        ) from error
    except Exception as error:  # The Hub's client lets the errors of its HTTP library through.
        raise VadscoreError(
            f"{model} is not on this machine, and could not be downloaded ({get_first_line(error)}). "
            "Only a model's first use needs the network. Connect and try again, or run `vadscore export` elsewhere "
            "and pass its directory as --model"
        ) from error


def _reject_naflex(model: str | Path, model_type: str | None) -> None:
    if model_type == "siglip2":
        raise _create_unknown_model_error(model, "NaFlex checkpoints are not supported, only fixed-resolution SigLIP 2")


def _has_weights(directory: str) -> bool:
    return any(path.exists() for path in Path(directory).glob("*.safetensors"))


def _compute_local_revision(directory: Path) -> str:
    files = sorted(path for pattern in ("*.safetensors", *SETTINGS_FILES) for path in directory.glob(pattern))
    return compute_key([(path.name, get_file_digest(path)) for path in files])


def _count_parameters(weights_path: Path) -> int:
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(weights_path, "numpy") as file:
            return sum(math.prod(file.get_slice(name).get_shape()) for name in file.keys())  # noqa: SIM118
    except SafetensorError as error:
        raise VadscoreError(f"{weights_path} is damaged: {error}") from error


def _create_unknown_model_error(model: str | Path, cause: str) -> NotFoundError:
    return NotFoundError(
        f"unknown model {str(model)!r}: {cause}. Choose a Hugging Face ID such as {SMALL_DUAL_ENCODER} or "
        f"{SMALL_MODEL}, a checkpoint directory or an exported directory. The families are {DUAL_ENCODER_TYPE}, "
        f"{', '.join(FAMILIES)}; other video-language models "
        "in transformers' own format run on the transformers backend"
    )
