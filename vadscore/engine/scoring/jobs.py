"""One video to score."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from vadscore.engine.video.windows import Window
from vadscore.store.questions import Question
from vadscore.store.records import ScoredUnit, Video


@dataclass(frozen=True)
class Job:
    video: Video
    fast: bool = False
    stored: Mapping[int, ScoredUnit] = field(default_factory=dict)
    """The final units that the run has already, by unit index. They are neither scored nor stored again."""
    may_defer: bool = False
    """Whether the file was found in a directory, and is therefore deferred while a recorder is writing it."""

    def get_stored_unit(self, window: Window[Any], questions: Sequence[Question]) -> ScoredUnit | None:
        """The model's stored result for a moving window, if it covers all `questions`."""
        unit = self.stored.get(window.span.unit)
        return unit if unit and len(unit.loglik) == len(questions) and not (unit.still or unit.interpolated) else None

    def remove_stored_answers(self, unit: ScoredUnit) -> ScoredUnit | None:
        """The part of `unit` that the run lacks, or None. A final unit of another kind replaces the stored one."""
        stored = self.stored.get(unit.unit)
        if stored is None or (unit.scored and (stored.still, stored.interpolated) != (unit.still, unit.interpolated)):
            return unit
        missing = {question: loglik for question, loglik in unit.loglik.items() if question not in stored.loglik}
        return replace(unit, loglik=missing) if missing else None
