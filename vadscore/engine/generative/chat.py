"""Prompts and answers in a checkpoint's own tokens, from its own processor and chat template."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from vadscore.engine.video.source import Pixels
from vadscore.engine.video.windows import MAX_WINDOW_FRAMES
from vadscore.errors import UsageError
from vadscore.store.questions import Question

if TYPE_CHECKING:
    from vadscore.models.family import Family

_SENTINEL = "Zqxmark"


@dataclass(frozen=True)
class FrameLayout:
    """The size and timing of a window's frames: everything but the question that a prompt depends on."""

    size: tuple[int, int]
    """Height and width before resizing."""
    fps: float = 30.0
    offsets: tuple[int, ...] = ()
    """The frames' offsets from the middle of the window. Empty for an image."""


class ChatFormatter:
    def __init__(self, family: "Family") -> None:
        self.family = family
        self.processor = family.processor
        self.tokenizer = family.processor.tokenizer

    def count_frames(self, layout: FrameLayout) -> int:
        return len(layout.offsets) or self.family.group

    def render_prompt(self, text: str, layout: FrameLayout) -> str:
        """Return one user turn, up to the start of the reply, with a single placeholder for the video."""
        self._reject_control_tokens(text)
        return self._apply_template(text, self._get_media_type(layout)) + self._reply_affixes[0]

    def build_inputs(self, prompt: str, layout: FrameLayout, clips: Sequence[Sequence[Pixels]]) -> Any:
        """Return the processor's tensors for `clips`, which share `prompt` and are already resized."""
        arrays = [
            np.stack([frame if isinstance(frame, np.ndarray) else frame.cpu() for frame in clip]) for clip in clips
        ]
        options: dict[str, Any] = {"return_tensors": "pt", "input_data_format": "channels_last"}
        if self.family.resizes:
            options["do_resize"] = False
        if self.tokenizer.bos_token and prompt.startswith(self.tokenizer.bos_token):
            options["add_special_tokens"] = False
        if self._get_media_type(layout) == "image":
            options |= {"images": [[clip[0]] for clip in arrays], **(self.family.image_options or {})}
        else:
            indices = [offset + MAX_WINDOW_FRAMES // 2 for offset in layout.offsets] or [0] * self.family.group
            window = {
                "total_num_frames": MAX_WINDOW_FRAMES,
                "fps": layout.fps,
                "duration": MAX_WINDOW_FRAMES / layout.fps,
            }
            metadata = [{**window, "frames_indices": list(indices)} for _ in arrays]
            options |= {"videos": [[clip] for clip in arrays], "video_metadata": metadata, "do_sample_frames": False}
        return self.processor(text=[self.family.for_processor(prompt)] * len(arrays), **options)

    def tokenise_prompts(
        self, prompts: Sequence[str], layout: FrameLayout, size: tuple[int, int]
    ) -> tuple[list[list[int]], Any]:
        """Return the tokens of each of `prompts`, and the processor's tensors for the first.

        The processor runs once. Its expansion of the placeholder is reused for the other prompts.
        """
        blank_clips = [[np.zeros((*size, 3), np.uint8)] * self.count_frames(layout)]
        inputs = self.build_inputs(prompts[0], layout, blank_clips)
        first_tokens = inputs["input_ids"][0].tolist()
        header = self.render_prompt(_SENTINEL, layout).partition(_SENTINEL)[0]
        decoded = self.tokenizer.decode(first_tokens, clean_up_tokenization_spaces=False)
        expanded = decoded.removesuffix(prompts[0].removeprefix(header))
        tokens = [self._encode_text(expanded + prompt.removeprefix(header)) for prompt in prompts]
        if tokens[0] != first_tokens:  # The tokeniser changed the text, as Qwen's does when it composes accents.
            tokens[1:] = [
                self.build_inputs(prompt, layout, blank_clips)["input_ids"][0].tolist() for prompt in prompts[1:]
            ]
        return [first_tokens, *tokens[1:]], inputs

    def tokenise_answers(self, question: Question, reply_prefix: str | None = None) -> list[list[int]]:
        """Return each answer's tokens as they continue the prompt. `reply_prefix` overrides the template's."""
        prompt = self._apply_template(_SENTINEL, "video") + self._reply_affixes[0]
        prompt_tokens = self._encode_text(prompt)
        answers = []
        for answer in question.answers:
            self._reject_control_tokens(answer)
            text = (self.reply_prefix if reply_prefix is None else reply_prefix) + answer
            tokens = self._encode_text(prompt + text)
            keeps_prompt = tokens[: len(prompt_tokens)] == prompt_tokens
            answers.append(tokens[len(prompt_tokens) :] if keeps_prompt else self._encode_text(text))
        for short, long in pairwise(sorted(answers)):
            if short == long:
                raise UsageError(f"two answers of question {question.name!r} are the same to this model's tokeniser")
        if any(long[: len(short)] == short for short, long in pairwise(sorted(answers))):
            return [[*answer, self.end_of_turn_token] for answer in answers]
        return answers

    @property
    def reply_prefix(self) -> str:
        """The space that the model writes before a reply, if it writes one."""
        return self._reply_affixes[1]

    @property
    def end_of_turn_token(self) -> int:
        suffix_tokens = self._encode_text(self._reply_affixes[2].strip())
        return int(suffix_tokens[0] if suffix_tokens else self.tokenizer.eos_token_id)

    @cached_property
    def _reply_affixes(self) -> tuple[str, str, str]:
        """The template's text around a reply: context such as an empty think block, a space, and the suffix."""
        prompt = self._apply_template("?", "video")
        before, _, after = self._apply_template("?", "video", reply=_SENTINEL).partition(_SENTINEL)
        # LLaVA-OneVision renders a reply that does not continue its generation prompt. The prompt takes precedence.
        between = before.removeprefix(prompt) if before.startswith(prompt) else ""
        context = between.rstrip(" ")
        return context, between.removeprefix(context), after

    def _get_media_type(self, layout: FrameLayout) -> str:
        return "video" if layout.offsets or self.family.image_options is None else "image"

    def _apply_template(self, text: str, media_type: str, reply: str | None = None) -> str:
        turns = [{"role": "user", "content": [{"type": media_type}, {"type": "text", "text": text}]}]
        if reply is not None:
            turns.append({"role": "assistant", "content": [{"type": "text", "text": reply}]})
        return str(self.processor.apply_chat_template(turns, add_generation_prompt=reply is None, tokenize=False))

    def _encode_text(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False))

    @cached_property
    def _control_tokens(self) -> list[str]:
        special_tokens = [token.content for token in self.tokenizer.added_tokens_decoder.values() if token.special]
        return special_tokens + [getattr(self.processor, name, "") for name in ("image_token", "video_token")]

    def _reject_control_tokens(self, text: str) -> None:
        for token in self._control_tokens:
            if token and token in text:
                raise UsageError(f"{text!r} contains {token}, which this model would read as a control token")
