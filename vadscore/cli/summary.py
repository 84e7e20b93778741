"""The summary that `score` prints: a sparkline per new video, up to `_MAX_SPARKLINES`, and the top events."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from vadscore.cli.console import stdout_console
from vadscore.events.grouping import ScoreCurves
from vadscore.events.peaks import find_peak_ranges
from vadscore.events.ranking import DEFAULT_TOP
from vadscore.messages import escape_control_characters, format_position
from vadscore.report.events import format_events_table
from vadscore.scores.answers import Answers
from vadscore.scores.correction import get_correction_start
from vadscore.scores.run import open_question
from vadscore.store.records import Video

_BARS = "▁▂▃▄▅▆▇█"
_SPARKLINE_WIDTH = 60
_MAX_SPARKLINES = 20


def print_summary(path: Path, question: str, videos: Sequence[Video]) -> None:
    start_times = [video.start_time for video in videos if video.start_time is not None]
    run = open_question(
        path, question, (get_correction_start(min(start_times)) if len(start_times) == len(videos) else -np.inf, np.inf)
    )
    answers = run.answers()
    names = {video.name for video in videos}
    answers = answers.take(answers.get_row_indices(np.flatnonzero([name in names for name in answers.videos])))
    curves = ScoreCurves.from_answers(answers, videos=run.videos)
    if len(answers.videos) <= _MAX_SPARKLINES:
        print(_format_sparklines(answers), end="\n\n")
    if events := curves.build_events(curves.rank_ranges(*find_peak_ranges(curves, DEFAULT_TOP))[:DEFAULT_TOP]):
        print(format_events_table(run, events))


def _format_sparklines(answers: Answers) -> str:
    scores = answers.compute_scores()
    bars = _BARS if stdout_console.encoding.startswith("utf") else "_.-:=+*#"
    min_score = scores.score.min()
    max_score = scores.score.max()
    question_name = escape_control_characters(answers.question.name)
    lines = [f"{question_name}, prob readout: {bars[0]} is {min_score:.3f} and {bars[-1]} is {max_score:.3f}"]
    for name, rows in scores.iterate_videos():
        score = scores.score[rows]
        # A bar shows its units' highest score, since a mean would hide a short event.
        peaks = np.maximum.reduceat(
            score, np.linspace(0, len(score), min(len(score), _SPARKLINE_WIDTH), endpoint=False, dtype=int)
        )
        sparkline = "".join(
            bars[level] for level in np.rint((peaks - min_score) / ((max_score - min_score) or 1) * 7).astype(int)
        )
        peak_description = f"{format_position(answers.start_s[rows][score.argmax()])} ({score.max():.3f})"
        lines += [
            escape_control_characters(name),
            f"  {sparkline} {format_position(answers.end_s[rows][-1])}  highest: {peak_description}",
        ]
    return "\n".join(lines)
