"""Classifying a run's questions as the main question of a scale, or as a control with a baseline."""

from collections.abc import Sequence
from dataclasses import dataclass

from vadscore.store.questions import Question

WORDING = "wording"
POLARITY = "polarity"
ORDER = "order"
LOGITS = "logits"
PARTIAL = "partial"
"""A main question that was asked on only some of a benchmark's videos."""


@dataclass(frozen=True)
class Control:
    kind: str
    variant: Question
    baseline: Question


def select_main_questions(questions: Sequence[Question]) -> list[Question]:
    """Return one question per scale: the one with the fewest deviations, then the one named after its scale."""
    main_by_scale: dict[str, Question] = {}
    for question in sorted(
        questions, key=lambda candidate: (_list_deviations(candidate), candidate.name != candidate.scale_name)
    ):
        main_by_scale.setdefault(question.scale_name, question)
    return [question for question in questions if question in main_by_scale.values()]


def list_controls(questions: Sequence[Question]) -> list[Control]:
    """Pair every question that is not a main one with the most similar question on its scale."""
    main_by_scale = {question.scale_name: question for question in select_main_questions(questions)}
    controls = []
    for question in questions:
        main_question = main_by_scale[question.scale_name]
        if question == main_question:
            continue
        candidates = [
            main_question,
            *(other for other in questions if other.scale == question.scale and other != question),
        ]
        unrounded = [
            other
            for other in candidates
            if other.logits == "float32" and _get_prompt_key(other) == _get_prompt_key(question)
        ]
        if question.logits != "float32" and unrounded:
            controls.append(Control(LOGITS, question, unrounded[0]))
        elif question.order != main_question.order:
            controls.append(Control(ORDER, question, _find_base_question(question, question.order, candidates)))
        elif question.reversed != main_question.reversed:
            controls.append(Control(POLARITY, question, _find_base_question(question, "reversed", candidates)))
        else:
            controls.append(Control(WORDING, question, main_question))
    return controls


def _list_deviations(question: Question) -> tuple[bool, bool, bool]:
    return question.order != "answer-only", question.logits != "float32", question.reversed


def _get_prompt_key(question: Question) -> tuple[str, bool, str]:
    return question.text, question.reversed, question.order


def _find_base_question(question: Question, suffix: str, candidates: Sequence[Question]) -> Question:
    """Return the candidate named as `question` without `/suffix`, or else the first candidate."""
    return next((other for other in candidates if question.name == f"{other.name}/{suffix}"), candidates[0])
