"""A SigLIP checkpoint's sizes, weights and tokeniser, read without torch or transformers."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vadscore.errors import UsageError, VadscoreError
from vadscore.messages import get_first_line

TOKEN_EMBEDDINGS = "text_model.embeddings.token_embedding.weight"


@dataclass(frozen=True)
class TowerConfig:
    """The defaults are those of transformers, which a config file omits."""

    hidden_size: int = 768
    intermediate_size: int = 3072
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    layer_norm_eps: float = 1e-6
    hidden_act: str = "gelu_pytorch_tanh"
    image_size: int = 224
    patch_size: int = 16
    max_position_embeddings: int = 64


class Siglip:
    """`directory` is a checkpoint, or an exported directory, which has only the weights that are outside the graphs."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        with self._translate_read_errors("config.json"):
            config = json.loads((directory / "config.json").read_bytes())
            self.vision, self.text = (
                _parse_tower_config(config.get(key, {})) for key in ("vision_config", "text_config")
            )
        with self._translate_read_errors("preprocessor_config.json"):
            processor = json.loads((directory / "preprocessor_config.json").read_bytes())
            self.resample = int(processor.get("resample", 3))
            self.mean, self.std = (np.array(processor.get(key, 0.5), np.float32) for key in ("image_mean", "image_std"))

    @cached_property
    def logit_scale(self) -> float:
        return float(np.exp(self.read_weight("logit_scale").item()))

    def read_weight(self, name: str) -> NDArray[np.float32]:
        with self._open_weights(name) as file:
            return np.asarray(file.get_tensor(name), np.float32)

    def read_token_embeddings(self, tokens: NDArray[np.int64]) -> NDArray[np.float32]:
        """Return the embeddings [..., width] of `tokens`. The table is large, so only these rows are read."""
        unique_tokens, inverse = np.unique(tokens, return_inverse=True)
        with self._open_weights(TOKEN_EMBEDDINGS) as file:
            table = file.get_slice(TOKEN_EMBEDDINGS)
            return np.concatenate([table[row : row + 1] for row in unique_tokens.tolist()]).astype(np.float32)[inverse]

    def tokenise(self, sentences: Sequence[str]) -> NDArray[np.int64]:
        """Return token IDs [sentences, length] as in training: lower-cased, with EOS, and padded on the right."""
        length = self.text.max_position_embeddings
        encode, padding = self._tokeniser
        tokens = np.full((len(sentences), length), padding)
        for row, sentence in zip(tokens, sentences, strict=True):
            if len(token_ids := encode(sentence.lower())) > length:
                raise UsageError(
                    f"{sentence[:80]!r} is {len(token_ids)} tokens long, and the model reads {length}; shorten it"
                )
            row[: len(token_ids)] = token_ids
        return tokens

    @cached_property
    def _tokeniser(self) -> tuple[Callable[[str], list[int]], int]:
        """A function from a text to its token IDs, including EOS, and the ID of the padding token."""
        if (self.directory / "tokenizer.model").exists():  # This loads twenty times as fast as tokenizer.json.
            from sentencepiece import SentencePieceProcessor

            with self._translate_read_errors("tokenizer.model"):
                pieces = SentencePieceProcessor(model_proto=(self.directory / "tokenizer.model").read_bytes())
            return partial(pieces.encode, add_eos=True), pieces.pad_id()
        from tokenizers import Tokenizer

        with self._translate_read_errors("tokenizer.json"):
            tokenizer: Any = Tokenizer.from_file(str(self.directory / "tokenizer.json"))
            padding = json.loads((self.directory / "tokenizer_config.json").read_bytes())["pad_token"]
            tokenizer.no_padding()
            tokenizer.no_truncation()
            tokenizer.encode_special_tokens = True  # A user's "<eos>" is text.
            return lambda text: tokenizer.encode(text).ids, int(tokenizer.token_to_id(padding))

    @contextmanager
    def _open_weights(self, name: str) -> Iterator[Any]:
        """Open the file that has the weight `name`. It is not kept open, since its mapped pages count towards RSS."""
        from safetensors import safe_open

        for path in sorted(self.directory.glob("*.safetensors")):
            with self._translate_read_errors(path.name), safe_open(path, "numpy") as file:
                if name in file.keys():  # noqa: SIM118
                    if file.get_slice(name).get_dtype() == "BF16":
                        import ml_dtypes  # noqa: F401 - registers bfloat16 with NumPy
                    yield file
                    return
        raise VadscoreError(f"{self.directory}: the weights lack {name}")

    @contextmanager
    def _translate_read_errors(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # tokenizers raises Exception itself.
            raise VadscoreError(f"{self.directory / name} cannot be read: {get_first_line(error)}") from error


def _parse_tower_config(config: dict[str, Any]) -> TowerConfig:
    tower = TowerConfig(**{field.name: config[field.name] for field in fields(TowerConfig) if field.name in config})
    if tower.hidden_act != TowerConfig.hidden_act:
        raise ValueError(f"hidden_act is {tower.hidden_act}, and SigLIP's is {TowerConfig.hidden_act}")
    return tower
