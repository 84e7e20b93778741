"""Stored runs and models open in every later release. The directories under stored/ must never be regenerated."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from vadscore import Scorer, find_events, open_run

RUN = Path(__file__).with_name("stored") / "run-format-1"


def test_open_run_on_format_1_reads_everything():
    run = open_run(RUN)
    assert [question.name for question in run.card.questions] == ["yes-no", "calm"]
    assert run.card.get_question("calm").values == (1, 0.5, 0)
    assert {name: video.status for name, video in run.videos.items()} == {
        "cut": "damaged",
        "door": "live",
        "lobby": "complete",
        "yard": "unfinished",
    }
    table = run.table().to_pydict()
    assert table["video"] == ["cut", "door", "lobby", "lobby", "yard", "yard", "yard", "yard"]
    assert table["score"] == pytest.approx([0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8], abs=1e-6)
    assert table["end"][2:4] == [16, 20] and table["scored"][2:4] == [True, False]
    assert table["interpolated"] == [not scored for scored in table["scored"]]
    calm = run.answers("calm")
    np.testing.assert_allclose(np.exp(calm.loglik), [[0.5, 0.25, 0.125]] * 8, rtol=1e-6)
    assert calm.text.to_pylist() == ["A quiet street."] * 8


def test_open_run_on_format_2_reads_everything():
    """Two of Frigate's files around midnight, in which a yellow square moves from the third second to the fifth."""
    run = open_run(RUN.with_name("run-format-2"))
    assert (run.card.skip_still, run.card.cameras[0].ignore) == (True, ((0, 0, 0.25, 0.125),))
    assert [(video.camera, video.start_time, video.timezone, video.status) for video in run.videos.values()] == [
        ("gate", 1798934396, "Europe/Berlin", "complete"),
        ("gate", 1798934400, "Europe/Berlin", "complete"),
    ]
    table = run.table().to_pydict()
    assert table["end"] == 2 * [8, 17, 25, 34, 42, 51, 59, 64]
    assert np.flatnonzero(~np.array(table["still"])).tolist() == [0, 6, 7, 8, 9, 10]
    assert table["score"][5:11] == pytest.approx([0.033311, 0.992777, 0.999773, 0.999853, 0.999892, 0.474556], abs=1e-6)
    (event,) = find_events(run, top=1)
    assert (event.label, event.time.isoformat(), event.end) == ("square", "2027-01-02T23:59:59.187500+00:00", 81)
    embeddings = np.frombuffer(b"".join(pd.read_parquet(run.path / "scores").embedding.dropna()), "<i2").reshape(6, 768)
    np.testing.assert_allclose(np.linalg.norm(embeddings, axis=1), 32767, atol=2)


def test_scorer_on_export_of_format_1_gives_released_scores():
    units = Scorer(RUN.with_name("export-format-1")).score(RUN.with_name("clip.mp4"))
    np.testing.assert_allclose([unit.score() for unit in units], [0.442505, 0.457869, 0.47737, 0.481861], atol=1e-5)
