"""Files through the scheduler: decoder processes, and a camera's next file continuing from its last."""

import json
from contextlib import closing

import psutil
import pytest

from tests.factories.nights import write_frigate, write_yard
from tests.factories.videos import write_clip, write_truncated
from vadscore import Scorer, open_run, search
from vadscore.engine.scoring import decoder_pool
from vadscore.engine.scoring.decoder_process import DecoderProcess
from vadscore.engine.scoring.jobs import Job
from vadscore.engine.scoring.progress import Ended, Failed
from vadscore.store.records import Video


@pytest.fixture(scope="module")
def scorer(tiny_siglip):
    return Scorer(tiny_siglip)


def read_rows(run):
    return open_run(run).table().to_pandas()


def test_score_into_decoder_processes_give_the_rows_and_failures_of_threads(scorer, tmp_path, monkeypatch):
    inputs = write_frigate(tmp_path / "videos", "gate", 3, incidents=[(5, 12)])
    write_truncated(inputs / "cut.mp4")
    (inputs / "text.mp4").write_text("no video")
    expected = scorer.score_into(tmp_path / "threads", inputs)
    started = []
    start = DecoderProcess._start_process
    monkeypatch.setattr(DecoderProcess, "_start_process", lambda self: start(self) or started.append(self._process.pid))
    monkeypatch.setattr(decoder_pool, "_MIN_BYTES_PER_PROCESS", 1)
    monkeypatch.setattr(decoder_pool, "resolve_thread_count", lambda: 2)
    result = scorer.score_into(tmp_path / "processes", inputs)
    assert len(started) == 2 and not any(map(psutil.pid_exists, started))
    assert result.failures == expected.failures and len(result.failures) == 2
    assert read_rows(tmp_path / "processes").equals(read_rows(tmp_path / "threads"))


def test_decoder_process_killed_fails_one_job_and_decodes_the_next(scorer, tmp_path):
    job = Job(Video("a", str(write_clip(tmp_path / "a.mp4"))))
    with closing(DecoderProcess(scorer._job_decoder)) as process:
        process._start_process()
        process._process.kill()
        [[failed]] = process.decode_job(job)
        assert isinstance(failed, Failed) and "a.mp4: the decoder process ended with status -9" in failed.message
        assert isinstance(list(process.decode_job(job))[-1][-1], Ended)


def test_score_into_still_consecutive_files_need_one_embedding_and_each_stays_searchable(scorer, tmp_path):
    scorer.score_into(tmp_path / "run", write_frigate(tmp_path / "videos", "gate", 4))
    rows = read_rows(tmp_path / "run")
    assert rows.video.nunique() == 4 and rows.still.tolist() == [False] + [True] * (len(rows) - 1)
    assert search(tmp_path / "run", "a yard").table().to_pandas().score.nunique() == 1


@pytest.mark.parametrize("incident", [(7.5, 12), (8, 9), (0, 24)], ids=str)
def test_score_into_motion_at_a_file_boundary_is_never_still_and_costs_as_in_one_file(scorer, tmp_path, incident):
    scorer.score_into(tmp_path / "parts", write_frigate(tmp_path / "videos", "gate", 3, incidents=[incident]))
    scorer.score_into(tmp_path / "whole", write_yard(tmp_path / "a.mp4", seconds=24, incidents=[incident]))
    parts = read_rows(tmp_path / "parts")
    whole = read_rows(tmp_path / "whole")
    assert parts.still.tolist() == whole.still.tolist()
    assert parts.interpolated.sum() >= whole.interpolated.sum() - 2


def test_score_into_gap_between_files_embeds_the_next_first_unit(scorer, tmp_path):
    inputs = write_frigate(tmp_path / "videos", "gate", 3)
    sorted(inputs.rglob("*.mp4"))[1].unlink()
    scorer.score_into(tmp_path / "run", inputs)
    assert (~read_rows(tmp_path / "run").still).sum() == 2


def test_score_into_run_with_the_still_selection_keeps_it(scorer, tmp_path):
    scorer.score_into(tmp_path / "run", write_yard(tmp_path / "a.mp4", seconds=1))
    metadata_path = tmp_path / "run" / "detector.json"
    metadata_path.write_text(json.dumps(json.loads(metadata_path.read_text()) | {"selection": "still"}))
    video = write_yard(tmp_path / "b.mp4", incidents=[(0, 10)])
    scorer.score_into(tmp_path / "run", video)
    assert not read_rows(tmp_path / "run").interpolated.any()
    assert any(unit.interpolated for unit in scorer.score(video))
