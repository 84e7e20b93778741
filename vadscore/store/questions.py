"""Questions to the model, and the TOML files that define them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any

from vadscore.errors import NotFoundError, UsageError, require_choice
from vadscore.store.scales import INSTRUCTIONS, QUESTION_PREFIX, SCALES
from vadscore.store.stored_keys import StoredKey, encode_fields
from vadscore.store.toml_files import lowercase_keys, open_toml, parse_strings, require_distinct, require_text

ORDERS = ("answer-only", "score-first", "explanation-first")
LOGITS = ("float32", "bfloat16")
QUESTION_SET_DIRECTORY = Path(__file__).with_name("question_sets")

NORMAL = "normal"
INCIDENT_QUESTION_SET = "incidents"
"""The shipped set that holds a dual encoder's built-in question."""
SENTENCE_TEMPLATE = "cctv footage of {}."
_DUAL_ENCODER_KEYS = ("sentences", "moving", "temperature", "bias", "level")
_PHRASE_BIAS = 11.0
"""A phrase scores 0.5 at a cosine of about 0.1, above which a match of SigLIP 2 is usually correct."""

_QUESTION_PATTERN = re.compile(
    r"[?:\d]|\b(answer|reply|respond|say|rate|score|output|give|yes|no|is|are|does|do)\b", re.IGNORECASE
)

DEFAULT_NORMAL_SENTENCE_COUNT = 56
"""Fixed, since a user's question file must keep matching the runs that it has scored."""
MAX_SENTENCES = 2000
MAX_QUESTIONS = 256
MAX_ANSWERS = 1024


@dataclass(frozen=True)
class Question:
    """A question to the model, and the scale of its answers.

    Args:
        name: Identifies the question in a run.
        text: The prompt. For a dual encoder, a template in which each sentence replaces `{}`.
        scale: The name of a built-in scale, or the answers from lowest to highest. For a dual encoder, the first answer
            is `normal`, worth 0, and the others are kinds of incident, each worth 1.
        reversed: Whether the question asks if all is normal, so that its first answer is worth 1.
        order: `answer-only`; `score-first`, for a text that asks for an explanation after the answer; or
            `explanation-first`, with which the model generates a sentence and the answer is read after it.
        logits: `float32`, or `bfloat16` to round the logits before the softmax as stock half-precision inference does.
        sentences: For a dual encoder, the sentences of each answer.
        moving: The kinds of incident that motion makes likelier.
        temperature: Divides all logits.
        bias: Is added to the logit of `normal`.
        level: The log-odds of a typical camera without incidents. If given, scores are corrected for each camera.
        min_level: A camera's level counts as at least this. If it equals `level`, the correction only lowers scores.

    Raises:
        UsageError: An argument is invalid, or does not apply to this kind of question.
    """

    name: Annotated[str, StoredKey("name")]
    text: Annotated[str, StoredKey("text")]
    scale: Annotated[str | tuple[str, ...], StoredKey("scale")] = "yes-no"
    reversed: Annotated[bool, StoredKey("reversed")] = False
    order: Annotated[str, StoredKey("order")] = "answer-only"
    logits: Annotated[str, StoredKey("logits")] = "float32"
    sentences: Annotated[tuple[tuple[str, ...], ...], StoredKey("sentences")] = ()
    moving: Annotated[tuple[str, ...], StoredKey("moving")] = ()
    temperature: Annotated[float, StoredKey("temperature")] = 1.0
    bias: Annotated[float, StoredKey("bias")] = 0.0
    level: Annotated[float | None, StoredKey("level")] = None
    min_level: Annotated[float | None, StoredKey("min_level")] = None

    def __post_init__(self) -> None:
        for field in ("name", "text", "order", "logits"):
            require_text(field, getattr(self, field))
        if not isinstance(self.reversed, bool):
            raise UsageError(f"reversed must be true or false, got {self.reversed!r}")
        require_choice("order", self.order, ORDERS)
        require_choice("logits", self.logits, LOGITS)
        object.__setattr__(self, "sentences", tuple(parse_strings("a sentence", group) for group in self.sentences))
        object.__setattr__(self, "moving", parse_strings("a kind", self.moving))
        if not self.sentences and (self.moving or (self.temperature, self.bias, self.level) != (1, 0, None)):
            raise UsageError("moving, temperature, bias and level are for questions whose answers have sentences")
        if self.min_level is not None and self.level is None:
            raise UsageError(f"min_level needs level, got only min_level={self.min_level!r}")
        if isinstance(self.scale, str) and not self.sentences:
            require_choice("scale", self.scale, SCALES)
            return
        if not isinstance(self.scale, Sequence) or not 2 <= len(self.scale) <= MAX_ANSWERS:
            raise UsageError(f"scale must be a built-in scale's name, or a list of 2 to {MAX_ANSWERS} answers")
        for answer in self.scale:
            require_text("an answer", answer)
        object.__setattr__(self, "scale", tuple(answer.strip() for answer in self.scale))
        require_distinct("answer", self.scale)
        if self.sentences:
            self._check_sentences()

    def _check_sentences(self) -> None:
        if len(self.sentences) != len(self.answers) or self.answers[0] != NORMAL or not all(self.sentences[1:]):
            raise UsageError(f"the first answer must be {NORMAL!r}, and every other answer needs a sentence")
        if (sentence_count := sum(map(len, self.sentences))) > MAX_SENTENCES:
            raise UsageError(f"a question may have {MAX_SENTENCES:,} sentences at most, got {sentence_count:,}")
        if self.text.count("{}") != 1:
            raise UsageError(f"text must contain {{}} once, as in {SENTENCE_TEMPLATE!r}, got {self.text!r}")
        if (self.reversed, self.order, self.logits) != (False, ORDERS[0], LOGITS[0]):
            raise UsageError("reversed, order and logits are for a generative model's questions")
        for kind in self.moving:
            require_choice("kind in moving", kind, self.answers[1:])
        ranges = {"temperature": (self.temperature, 0.01), "bias": (self.bias, -100), "level": (self.level or 0, -100)}
        ranges["min_level"] = (self.min_level or 0, -100)
        for name, (value, minimum) in ranges.items():
            if isinstance(value, bool) or not isinstance(value, int | float) or not minimum <= value <= 100:
                raise UsageError(f"{name} must be a number from {minimum} to 100, got {value!r}")

    def to_dict(self) -> dict[str, Any]:
        """Return the values by stored key. A generative model's question omits the keys of a dual encoder."""
        stored = encode_fields(self)
        if self.min_level is None:  # Keys that were derived from a question without it must not change.
            del stored["min_level"]
        return {key: value for key, value in stored.items() if self.sentences or key not in _DUAL_ENCODER_KEYS}

    def get_label(self, loglik: Sequence[float] | Any) -> str | None:
        """Return the kind of incident with the highest `loglik`, or None if the question has no kinds."""
        kinds = range(1, len(self.sentences))
        return self.answers[max(kinds, key=lambda kind: loglik[kind])] if kinds else None

    def __hash__(self) -> int:
        return hash(self.name)  # Questions are dictionary keys for every unit, and may have many sentences.

    @property
    def answers(self) -> tuple[str, ...]:
        return SCALES[self.scale] if isinstance(self.scale, str) else self.scale

    @property
    def values(self) -> tuple[float, ...]:
        """The value of each answer: evenly spaced, with 1 for the most anomalous."""
        if self.sentences:
            return (0.0, *[1.0] * (len(self.answers) - 1))
        ascending = tuple(step / (len(self.answers) - 1) for step in range(len(self.answers)))
        return ascending[::-1] if self.reversed else ascending

    @property
    def is_search(self) -> bool:
        """Whether it compares a single phrase or image with a constant, as `--ask` and `--like` do."""
        return len(self.sentences) == 2 and not self.sentences[0]

    @property
    def scale_name(self) -> str:
        return self.scale if isinstance(self.scale, str) else " / ".join(self.scale)


def build_phrase_question(phrase: str, dual_encoder: bool = True) -> Question:
    """Build the question of `--ask`, whose name is `phrase`.

    For a dual encoder, the logit of `normal` is a constant. With normal sentences instead, footage unlike all of them
    would score high for every phrase.
    """
    require_text("a phrase", phrase)
    phrase = " ".join(phrase.split())
    if not dual_encoder:
        return Question(phrase, f"Does this video show {phrase.rstrip('.?')}? {INSTRUCTIONS['yes-no']}")
    kind = phrase if phrase != NORMAL else repr(phrase)
    return Question(phrase, "{}", (NORMAL, kind), sentences=((), (phrase, f"a photo of {phrase}.")), bias=_PHRASE_BIAS)


def build_questions(
    scales: Sequence[str] = (), text: str | None = None, question_source: str | Path | Sequence[Question] = ()
) -> tuple[Question, ...]:
    """Build the questions of `--scale` (`scales`), `--question` (`text`) and `--questions` (`question_source`)."""
    if text is not None and _is_bare_phrase(text):
        raise UsageError(
            f"--question replaces a whole question, which must ask for its scale's answers, and {text!r} asks nothing. "
            "To look for it, use --ask"
        )
    listed_questions = (
        read_questions(question_source) if isinstance(question_source, str | Path) else tuple(question_source)
    )
    scales = [scales] if isinstance(scales, str) else list(dict.fromkeys(scales))
    if not scales and (text is not None or not listed_questions):
        scales = ["yes-no"]
    for scale in scales:
        require_choice("scale", scale, SCALES)
    scale_questions = [
        Question(scale, f"{QUESTION_PREFIX} {INSTRUCTIONS[scale]}" if text is None else text, scale) for scale in scales
    ]
    return validate_questions(tuple(dict.fromkeys([*scale_questions, *listed_questions])))


def read_questions(source: str | Path) -> tuple[Question, ...]:
    """Read the `[[question]]` tables of the TOML file `source`, or of the shipped question set of that name."""
    shipped_sets = {file.stem: file for file in sorted(QUESTION_SET_DIRECTORY.glob("*.toml"))}
    path = Path(source) if Path(source).is_file() else shipped_sets.get(str(source))
    if path is None:
        raise NotFoundError(f"{source}: no such file; the shipped question sets are {', '.join(shipped_sets)}")
    with open_toml(path) as raw_document:
        document = lowercase_keys(raw_document)
        for key in document:
            require_choice("table", key, ["question"])
        tables = document.get("question")
        if not tables or not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
            raise UsageError("the file lists no question; begin each with a line [[question]]")
        return validate_questions(tuple(_parse_question(number, table) for number, table in enumerate(tables, 1)))


def _parse_question(number: int, table: dict[str, Any]) -> Question:
    try:
        table = lowercase_keys(table)
        for key in table:
            require_choice(
                "key", key, [field.name for field in fields(Question) if field.name != "sentences"] + ["answers"]
            )
        if "answers" in table:
            table = {"text": SENTENCE_TEMPLATE} | _expand_answers(table)
        for key in ("name", "text"):
            if key not in table:
                raise UsageError(f"the key {key} is missing")
        return Question(**table)
    except UsageError as error:
        raise UsageError(f"question {number}: {error}") from error


def _expand_answers(table: dict[str, Any]) -> dict[str, Any]:
    """Convert the table `answers` to `scale` and `sentences`. `normal` defaults to the built-in sentences."""
    answers = table.pop("answers")
    if not isinstance(answers, dict) or "scale" in table:
        raise UsageError("answers must be a table that gives each kind its sentences, in place of a scale")
    require_distinct("answer", [name.lower() for name in answers])
    normal = next((answers.pop(name) for name in list(answers) if name.lower() == NORMAL), None)
    if not answers:
        raise UsageError("answers must name at least one kind of incident")
    if normal is None:
        normal = read_questions(QUESTION_SET_DIRECTORY / f"{INCIDENT_QUESTION_SET}.toml")[0].sentences[0]
        normal = normal[:DEFAULT_NORMAL_SENTENCE_COUNT]
    return table | {"scale": (NORMAL, *answers), "sentences": (normal, *answers.values())}


def _is_bare_phrase(text: str) -> bool:
    """Return whether `text` is neither a question nor an instruction. The check on mass catches false negatives."""
    return bool(text.strip()) and text.isascii() and not _QUESTION_PATTERN.search(text)


def validate_questions(questions: tuple[Question, ...]) -> tuple[Question, ...]:
    if len(questions) > MAX_QUESTIONS:
        raise UsageError(f"{len(questions)} questions are too many: one pass takes {MAX_QUESTIONS} at most")
    require_distinct("question name", [question.name for question in questions])
    return questions
