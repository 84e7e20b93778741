"""Factories for runs whose videos have source files, or are live cameras."""

import numpy as np

from tests.factories.runs import YES_NO, make_metadata, make_rows, make_yes_no_loglik
from tests.factories.videos import write_clip
from vadscore.store.files import compute_digest, read_file_signature
from vadscore.store.questions import Question
from vadscore.store.records import ScoredUnit, Video
from vadscore.store.writer import RunWriter

KINDS = Question("kinds", "{}", ("normal", "fire", "theft"), sentences=(("calm",), ("a fire",), ("a theft",)))


def make_scores(unit_count, *peaks):
    """Return scores of 0.1, except in the (start, end, score) ranges of `peaks`."""
    scores = np.full(unit_count, 0.1)
    for start, end, score in peaks:
        scores[start:end] = score
    return scores


def add_video(
    run, name, scores, source=None, *, started=None, zone=None, interpolated=(), finished=True, **metadata_fields
):
    """Add a video at 16 fps, so that each unit lasts one second. A NaN score is a skipped unit."""
    file_fields = {"digest": compute_digest(source), "file_signature": read_file_signature(source)} if source else {}
    frame_count = 16 * len(scores) if finished and started is None else None
    video = Video(
        name,
        str(source or "gone.mp4"),
        fps=16.0,
        frame_count=frame_count,
        start_time=started,
        timezone=zone,
        **file_fields,
    )
    with RunWriter(run, make_metadata(**metadata_fields), flush_interval_s=1e9) as writer:
        for unit in np.flatnonzero(~np.isnan(scores)).tolist():
            loglik = {YES_NO: make_yes_no_loglik(scores[unit])}
            writer.append_unit(
                video, ScoredUnit(unit, 16 * unit, 16 * unit + 16, unit, unit + 1, loglik, unit not in interpolated)
            )
        writer.finish_video(video)
    return run


def add_camera(
    run, camera, scores, started, seconds=4, *, zone=None, fire=(), suffix=".mp4", lost=(), **metadata_fields
):
    """Add files `CAMERA/0`, `CAMERA/1`, ... of `seconds` one-second units each, with consecutive frame numbers.

    The label is theft, except for the units in `fire`. The file indices in `lost` are omitted. With an empty `suffix`,
    no file is written.
    """
    fire_fraction = np.where(np.isin(np.arange(len(scores)), fire), 0.75, 0.25)
    loglik = np.log(np.stack([1 - scores, fire_fraction * scores, (1 - fire_fraction) * scores], axis=1))
    with RunWriter(run, make_metadata([KINDS], **metadata_fields), flush_interval_s=1e9) as writer:
        for file_index, start_unit in enumerate(range(0, len(scores), seconds)):
            if file_index in lost:
                continue
            path = run.parent / camera / f"{file_index}{suffix}"
            file_loglik = loglik[start_unit : start_unit + seconds]
            fields = {}
            if suffix:
                write_clip(path, 16 * len(file_loglik), fps=16, start=16 * start_unit)
                fields = {"digest": compute_digest(path), "file_signature": read_file_signature(path)}
            fields |= {
                "start_time": started + start_unit,
                "time_source": "the file's name",
                "camera": camera,
                "timezone": zone,
            }
            video = Video(f"{camera}/{file_index}", str(path), fps=16.0, frame_count=16 * len(file_loglik), **fields)
            writer.append_rows(video, make_rows(KINDS, file_loglik, fps=16))
            writer.finish_video(video)
    return run
