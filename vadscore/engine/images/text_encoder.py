"""The `describe` method's text encoder: BERT embeddings and their contrastive fine-tuning."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import torch
from huggingface_hub import snapshot_download
from torch import Tensor
from torch.nn import functional
from transformers import AutoModel, AutoTokenizer
from transformers.utils.logging import disable_progress_bar

from vadscore.engine.images.extraction import LOG_INTERVAL_S
from vadscore.engine.images.neighbours import FloatArray
from vadscore.errors import InputError
from vadscore.messages import get_first_line
from vadscore.models.cache import get_or_compute
from vadscore.models.checkpoint import SETTINGS_FILES

BATCH_SIZE = 16
TEMPERATURE = 0.5
LEARNING_RATE = 2e-5
WEIGHT_DECAY = 1e-5

log = logging.getLogger(__name__)


class TextEncoder:
    def __init__(self, source: str | Path, device: str = "cpu") -> None:
        disable_progress_bar()
        try:
            directory = source if Path(source).is_dir() else _download_model(str(source))
            self.tokenizer = AutoTokenizer.from_pretrained(directory, trust_remote_code=False)
            self.model, loading_info = AutoModel.from_pretrained(
                directory,
                dtype="float32",
                attn_implementation="sdpa",
                use_safetensors=True,
                trust_remote_code=False,
                output_loading_info=True,
            )
            self._max_tokens = min(self.model.config.max_position_embeddings, self.tokenizer.model_max_length)
            # transformers fills in missing files with random weights, or a vocabulary of only special tokens.
            if any("pooler" not in key for key in loading_info["missing_keys"]):
                raise ValueError("some weights are missing")
            if len(self.tokenizer) <= len(self.tokenizer.all_special_ids) or self.tokenizer.pad_token is None:
                raise ValueError("the tokeniser is missing, or has no padding token")
        except Exception as error:  # The Hub's client, safetensors and tokenizers have no common exception class.
            raise InputError(f"the text encoder {str(source)!r} cannot be loaded: {get_first_line(error)}") from error
        self.model.eval().to(device)

    @torch.inference_mode()
    def encode_text(self, text: str) -> FloatArray:
        """Encode one text, without a batch, so that its vector cannot depend on other texts."""
        return self._encode_batch([text])[0].cpu().numpy()

    def train(self, texts: Sequence[str], rewrites: Sequence[str], epochs: int) -> list[float]:
        """Pull each text towards itself under different dropout, and away from `rewrites`. Return each epoch's loss."""
        parameters = list(self.model.train().parameters())
        optimiser = torch.optim.Adam(parameters, LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=True)
        scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimiser, factor=0.5, patience=3)
        losses = []
        last_log_time = time.monotonic()
        for epoch in range(1, epochs + 1):
            total_loss = 0.0
            for start in range(0, len(texts), BATCH_SIZE):
                anchors, positives = self._encode_batch([*texts[start : start + BATCH_SIZE]] * 2).chunk(2)
                loss = contrastive_loss(anchors, positives, self._encode_batch(rewrites[start : start + BATCH_SIZE]))
                loss.backward()
                torch.nn.utils.clip_grad_norm_(parameters, 1.0)
                optimiser.step()
                optimiser.zero_grad()
                total_loss += loss.item() * len(anchors)
            losses.append(total_loss / len(texts))
            scheduler.step(losses[-1])
            if time.monotonic() - last_log_time > LOG_INTERVAL_S:
                log.info("Fine-tuning the text encoder: epoch %d/%d, loss %.3f", epoch, epochs, losses[-1])
                last_log_time = time.monotonic()
        self.model.eval()
        return losses

    def save(self, directory: Path) -> None:
        self.model.save_pretrained(directory)
        self.tokenizer.save_pretrained(directory)

    def _encode_batch(self, texts: Sequence[str]) -> Tensor:
        """Return the normalised mean of the last layer over non-padding tokens: [texts, width]."""
        inputs = self.tokenizer(
            list(texts), padding=True, truncation=True, max_length=self._max_tokens, return_tensors="pt"
        )
        hidden = self.model(**inputs.to(self.model.device)).last_hidden_state
        return functional.normalize((hidden * inputs["attention_mask"][..., None]).sum(1))


def contrastive_loss(anchors: Tensor, positives: Tensor, negatives: Tensor) -> Tensor:
    """The cross-entropy of each anchor's positive against all negatives. Inputs are unit-length [texts, width]."""
    similarity = torch.cat([(anchors * positives).sum(1, keepdim=True), anchors @ negatives.T], dim=1)
    return -(similarity / TEMPERATURE).log_softmax(1)[:, 0].mean()


@contextmanager
def fork_random_state(seed: int, device: str) -> Iterator[None]:
    """Seed sampling and dropout inside the block, and restore the caller's random state afterwards."""
    with torch.random.fork_rng([] if device == "cpu" else [torch.device(device)]):
        torch.manual_seed(seed)
        yield


def _download_model(model: str) -> str:
    name, _, revision = model.partition("@")
    patterns = ["*.safetensors", *SETTINGS_FILES]
    fetch = partial(snapshot_download, name, revision=revision or None, allow_patterns=patterns, ignore_patterns="*/*")
    return str(get_or_compute("encoders", model, fetch, lambda directory: Path(directory, "config.json").exists()))
