"""Score curves and runs from arrays, for the tests of events."""

import json

import numpy as np
from hypothesis import strategies as st

from tests.commands import run_cli
from tests.factories.runs import YES_NO, make_metadata, make_rows, make_yes_no_loglik
from vadscore.events.grouping import ScoreCurves
from vadscore.events.tracker import IncidentTracker
from vadscore.scores.answers import Answers
from vadscore.store.records import Span, Video
from vadscore.store.writer import RunWriter

DAY_S = 86400
START_TIME = 1_700_000_100.0  # 2023-11-14T22:15Z

_UNITS = st.tuples(
    st.sampled_from([0.1, 0.1, 0.2, 0.4, 0.6, 0.8, 0.9]),
    st.sampled_from([0] * 9 + [2]),
    st.sampled_from([0] * 9 + [0.25, 3, -4]),
    st.sampled_from([0.5, 0.5, 0.1, 4]),
)
VIDEOS = st.lists(st.lists(_UNITS, min_size=1, max_size=40), min_size=1, max_size=3)
MERGES = st.sampled_from([0, 0.5, 1, 5, 60])


def make_answers(question, offsets, units, start_s, end_s, loglik):
    names = tuple(f"v{index}" for index in range(len(offsets) - 1))
    columns = {"unit": units, "start": 16 * units, "end": 16 * units + 16, "start_s": start_s, "end_s": end_s}
    return Answers(question, names, offsets, **columns, scored=units >= 0, still=units < 0, loglik=loglik, text=None)


def make_curves(videos, merge=5.0):
    """`videos` has for each unit its score, the units and the seconds that are missing before it, and its duration."""
    units = []
    end_s = []
    for video in videos:
        _, missing_units, gaps_s, durations_s = np.array(video).T
        units += np.cumsum(missing_units + 1).astype(int).tolist()
        end_s += np.cumsum(gaps_s + durations_s).tolist()
    scores, _, _, durations_s = np.concatenate(videos).T
    offsets = np.cumsum([0, *map(len, videos)])
    end_s = np.array(end_s)
    answers = make_answers(YES_NO, offsets, np.array(units), end_s - durations_s, end_s, make_yes_no_loglik(scores))
    return ScoreCurves.from_answers(answers, merge=merge)


def make_regular_curves(*videos, unit_s=0.5):
    """Curves of one array of scores for each video."""
    units = np.concatenate([np.arange(len(scores)) for scores in videos])
    offsets = np.cumsum([0, *map(len, videos)])
    loglik = make_yes_no_loglik(np.concatenate(videos))
    return ScoreCurves.from_answers(make_answers(YES_NO, offsets, units, units * unit_s, (units + 1) * unit_s, loglik))


def list_ranges(ranges):
    first, last = ranges
    return list(zip(first.tolist(), last.tolist(), strict=True))


def track_events(curves, threshold, merge=5.0):
    """The events that an `IncidentTracker` finds unit by unit, and the rows at which it opened them."""
    rows = curves.rows
    events = []
    opening_rows = []
    for name, low, high in zip(rows.videos, rows.offsets[:-1], rows.offsets[1:], strict=True):
        tracker = IncidentTracker(rows.question, merge)
        for row in range(low, high):
            span = Span(*(column[row].item() for column in (rows.unit, rows.start, rows.end, rows.start_s, rows.end_s)))
            closed, opened = tracker.add_unit(curves.videos[name], span, rows.loglik[row], curves.score[row], threshold)
            events += [closed] if closed else []
            opening_rows += [row] if opened else []
        events += filter(None, [tracker.close_event()])
    return events, opening_rows


def make_scores(unit_count, *peaks, base=0.01):
    """`peaks` are the first unit, the end unit and the score of each raised range."""
    scores = np.full(unit_count, base)
    for start, end, score in peaks:
        scores[start:end] = score
    return scores


def add_recording(run, name, scores, start_s=None, camera="gate", unit_s=1.0, cameras=(), **record):
    """Add or replace a file that begins `start_s` after `START_TIME`. `scores` may be a mapping by question."""
    scores = scores if isinstance(scores, dict) else {YES_NO: scores}
    frame_count = 16 * len(next(iter(scores.values())))
    if start_s is not None:
        record |= {"start_time": START_TIME + start_s, "time_source": "the name", "camera": camera}
    record = {"source": f"/gone/{name}.mp4", "digest": name} | record
    video = Video(name, fps=16 / unit_s, **{"frame_count": frame_count} | record)
    with RunWriter(run, make_metadata(scores, cameras=tuple(cameras)), flush_interval_s=np.inf) as writer:
        if name in writer.videos:
            writer.replace_video(name)
        for question, values in scores.items():
            writer.append_rows(video, make_rows(question, make_yes_no_loglik(values), fps=video.fps))
        writer.finish_video(video)
    return run


def list_events(run, *options, status=0):
    result = run_cli("events", run, "--json", *options)
    assert result.returncode == status, result.stderr
    return json.loads(result.stdout)
