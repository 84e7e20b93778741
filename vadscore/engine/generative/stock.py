"""The stock transformers model: the reference, the speed baseline, and the only backend that writes text."""

import inspect
import re
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from transformers import StoppingCriteria, StoppingCriteriaList

from vadscore.engine.backends.runtime import RuntimeConfig
from vadscore.engine.generative.backend import Backend, Logliks
from vadscore.engine.generative.chat import ChatFormatter
from vadscore.engine.generative.prompts import Prompt
from vadscore.engine.generative.token_tree import count_common_prefix
from vadscore.engine.video.windows import Window
from vadscore.models.devices import disable_tf32, explain_out_of_memory
from vadscore.models.precisions import PRECISIONS
from vadscore.store.questions import Question

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

MAX_SENTENCE_TOKENS = 60
_SENTENCE_END = re.compile(r"(?<=[.!?])\s|\n")


def _wrap_inference(
    method: Callable[Concatenate[Any, Arguments], Result],
) -> Callable[Concatenate[Any, Arguments], Result]:
    @wraps(method)
    def run_wrapped(self: Any, /, *arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        with (
            torch.inference_mode(),
            disable_tf32(),
            explain_out_of_memory(f"the stock model of {self.checkpoint.name}", self.device),
        ):
            return method(self, *arguments, **keywords)

    return run_wrapped


class StockBackend(Backend):
    def __init__(self, runtime_config: RuntimeConfig) -> None:
        self.checkpoint = runtime_config.checkpoint
        self.precision = runtime_config.precision
        self.device = runtime_config.device
        self.chat = ChatFormatter(self.checkpoint.family)
        with explain_out_of_memory(f"the stock model of {self.checkpoint.name}", self.device):
            self.model = self.checkpoint.load_model(PRECISIONS[self.precision].dtype, self.device)
            self.model.set_output_embeddings(_Float32Head(self.model.get_output_embeddings()))

    @_wrap_inference
    def score_windows(self, windows: Sequence[Window[Prompt]]) -> list[Logliks]:
        decoder = _IncrementalDecoder(self.model)
        loglik = {}
        for question in windows[0].prompt.questions:
            inputs = self._build_inputs(question.text, windows)
            if not decoder.tokens:
                decoder.prefill_prompt(inputs)
            loglik[question] = decoder.compute_loglik(
                inputs["input_ids"][0].tolist(), self.chat.tokenise_answers(question), question
            )
        return [{question: batch[unit] for question, batch in loglik.items()} for unit in range(len(windows))]

    def score_and_embed(self, window: Window[Prompt]) -> tuple[Logliks, NDArray[np.float32]]:
        """Return a window's log-likelihoods, and the decoder's input [tokens, width] for its first prompt."""
        decoder_inputs = []
        with self.model.get_decoder().register_forward_pre_hook(
            lambda module, arguments, keywords: decoder_inputs.append(keywords["inputs_embeds"].clone()),
            with_kwargs=True,
        ):
            return self.score_windows([window])[0], decoder_inputs[0][0].float().cpu().numpy()

    @_wrap_inference
    def generate_window_replies(self, windows: Sequence[Window[Prompt]], text: str, max_tokens: int) -> list[str]:
        """Return the greedy replies to `text` about `windows`, whose prompts have the same key."""
        return self._generate_replies(self._build_inputs(text, windows), max_tokens)

    @_wrap_inference
    def generate_text_replies(self, texts: Sequence[str], max_tokens: int, **sampling: float) -> list[str]:
        """Return the replies to `texts`, without an image. They are sampled if `sampling` has a `temperature`."""
        turns = [[{"role": "user", "content": [{"type": "text", "text": text}]}] for text in texts]
        prompts = self.chat.processor.apply_chat_template(turns, add_generation_prompt=True, tokenize=False)
        inputs = self.chat.tokenizer(prompts, add_special_tokens=False, padding=True, padding_side="left")
        inputs = {name: torch.tensor(inputs[name], device=self.device) for name in ("input_ids", "attention_mask")}
        return self._generate_replies(inputs, max_tokens, **sampling)

    def _generate_replies(self, inputs: Any, max_tokens: int, **sampling: float) -> list[str]:
        reply_tokens = self._generate_tokens(inputs, max_tokens, **sampling).sequences[
            :, inputs["input_ids"].shape[1] :
        ]
        return [
            " ".join(reply.split())
            for reply in self.chat.tokenizer.batch_decode(reply_tokens, skip_special_tokens=True)
        ]

    @_wrap_inference
    def generate_sentence(self, window: Window[Prompt], text: str) -> str:
        """Return the first sentence of the greedy reply to `text`."""
        return self._generate_first_sentence(self._build_inputs(text, [window]))[0]

    @_wrap_inference
    def explain_and_score(self, window: Window[Prompt], question: Question) -> tuple[str, NDArray[np.float32]]:
        """Return the sentence that the model writes first, and the log-likelihoods of the answers that follow it."""
        inputs = self._build_inputs(question.text, [window])
        prompt = inputs["input_ids"][0].tolist()
        # A small model would begin with its answer regardless of the prompt.
        answer_tokens = {tokens[0] for prefix in ("", " ") for tokens in self.chat.tokenise_answers(question, prefix)}
        sentence, output = self._generate_first_sentence(inputs, begin_suppress_tokens=sorted(answer_tokens))
        cache = getattr(output, _get_cache_argument_name(self.model))
        decoder = _IncrementalDecoder(self.model, output.sequences[0, : cache.get_seq_length()].tolist(), cache)
        prompt += self.chat.tokenizer.encode(f"{self.chat.reply_prefix}{sentence} Answer:", add_special_tokens=False)
        return sentence, decoder.compute_loglik(
            prompt, self.chat.tokenise_answers(question, reply_prefix=" "), question
        )[0]

    def _generate_first_sentence(self, inputs: Any, **options: Any) -> tuple[str, Any]:
        """Return a reply's first sentence, and the output of a generation that stops after it."""
        criteria = _SentenceEndCriteria(self.chat.tokenizer, inputs["input_ids"].shape[1])
        output = self._generate_tokens(
            inputs, MAX_SENTENCE_TOKENS, stopping_criteria=StoppingCriteriaList([criteria]), **options
        )
        return criteria.split_reply(output.sequences)[0].rstrip(), output

    def _build_inputs(self, text: str, windows: Sequence[Window[Prompt]]) -> Any:
        layout = windows[0].prompt.layout
        inputs = self.chat.build_inputs(
            self.chat.render_prompt(text, layout), layout, [window.load_pixels() for window in windows]
        )
        # Only pixels take the low precision: Qwen2.5-VL's seconds between frames decide its positions.
        dtype = getattr(torch, PRECISIONS[self.precision].dtype)
        inputs.update({name: inputs[name].to(dtype) for name in inputs if name.startswith("pixel_values")})
        return inputs.to(self.device)

    def _generate_tokens(self, inputs: Any, max_tokens: int, **options: Any) -> Any:
        end_token = self.chat.end_of_turn_token
        return self.model.generate(
            **inputs,
            max_new_tokens=max_tokens,
            do_sample="temperature" in options,
            **options,
            use_cache=True,
            eos_token_id=end_token,
            pad_token_id=end_token,
            return_dict_in_generate=True,
        )


class _SentenceEndCriteria(StoppingCriteria):
    def __init__(self, tokenizer: Any, prompt_length: int) -> None:
        self._tokenizer = tokenizer
        self._prompt_length = prompt_length

    def __call__(self, input_ids: Tensor, scores: object, **_: object) -> Tensor:
        return torch.tensor([bool(self.split_reply(input_ids)[1])], device=input_ids.device)

    def split_reply(self, sequences: Tensor) -> tuple[str, str]:
        """Return the reply's first sentence, and the text after it."""
        reply = self._tokenizer.decode(sequences[0, self._prompt_length :], skip_special_tokens=True).lstrip()
        match = _SENTENCE_END.search(reply)
        return (reply[: match.start()], reply[match.start() :]) if match else (reply, "")


def _get_cache_argument_name(model: Any) -> str:
    """transformers renamed this argument and output within the supported releases."""
    return "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"


class _IncrementalDecoder:
    """Next-token logits, one continuation at a time. The model's KV cache covers the tokens that stay the same."""

    def __init__(self, model: Any, tokens: Sequence[int] = (), cache: Any = None) -> None:
        self.tokens = list(tokens)
        self._model = model
        self._cache = cache
        self._batch_size = 1
        self._cache_argument_name = _get_cache_argument_name(model)
        self._logits: dict[tuple[int, ...], Tensor] = {}

    def prefill_prompt(self, inputs: Any) -> None:
        self._batch_size = len(inputs["input_ids"])
        self._run_forward(inputs["input_ids"][0].tolist(), inputs)

    def compute_loglik(self, prompt: list[int], answers: list[list[int]], question: Question) -> NDArray[np.float32]:
        """Return the log-likelihoods [batch, answers] of `answers` after `prompt`."""
        dtype = getattr(torch, question.logits)
        totals = []
        for answer in answers:
            steps = [
                self._get_next_logits(prompt + answer[:step]).to(dtype).double().log_softmax(-1)
                for step in range(len(answer))
            ]
            totals.append(torch.stack([step[:, token] for step, token in zip(steps, answer, strict=True)]).sum(0))
        return torch.stack(totals, dim=1).float().cpu().numpy()

    def _get_next_logits(self, tokens: list[int]) -> Tensor:
        if tuple(tokens) not in self._logits:
            cached_count = count_common_prefix(self.tokens, tokens[:-1])
            if cached_count < len(self.tokens):
                self._cache.crop(cached_count - len(self.tokens))
            new_tokens = torch.tensor([tokens[cached_count:]] * self._batch_size, device=self._model.device)
            self._run_forward(tokens, {"input_ids": new_tokens})
        return self._logits[tuple(tokens)]

    def _run_forward(self, tokens: list[int], inputs: Any) -> None:
        output = self._model(**inputs, **{self._cache_argument_name: self._cache}, use_cache=True, logits_to_keep=1)
        self.tokens = tokens
        self._cache = getattr(output, self._cache_argument_name)
        self._logits[tuple(tokens)] = output.logits[:, -1]  # [batch, vocabulary]


class _Float32Head(nn.Module):
    """A head in float32. Half-precision logits tie, which leaves only a few hundred distinct scores."""

    def __init__(self, head: nn.Linear) -> None:
        super().__init__()
        self.weight = nn.Parameter(head.weight.float(), requires_grad=False)

    def forward(self, hidden: Tensor) -> Tensor:
        return nn.functional.linear(hidden.float(), self.weight)
