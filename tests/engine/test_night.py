"""A recorder's directory through the commands, as cron would run them."""

import os
import shutil
import threading
import time
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

from tests.commands import run_cli
from tests.events.helpers import list_events
from tests.factories.nights import write_frigate, write_yard
from tests.factories.videos import write_clip
from tests.servers import HttpServer
from vadscore import Question, Scorer, VadscoreError, find_events, forget, open_run

# Both answers have the same sentence, so only motion decides the score, whatever the weights are.
MOTION = Question("motion", "{}", ("normal", "moving"), sentences=(("a",), ("a",)), moving=("moving",), bias=1.0)
INCIDENTS = [(6, 18), (43, 45)]


@pytest.fixture(scope="module")
def scorer(tiny_siglip):
    return Scorer(tiny_siglip, questions=[MOTION])


@pytest.fixture(scope="module")
def scored_directory(scorer, tmp_path_factory):
    """From 23:59:20 UTC, 56 seconds of a gate with two incidents and 16 of a yard with one."""
    directory = tmp_path_factory.mktemp("night")
    write_frigate(directory / "night", "gate", 7, incidents=INCIDENTS)
    write_frigate(directory / "night", "yard", 2, incidents=[(2, 4)])
    scorer.score_into(directory / "run", directory / "night")
    return directory


@pytest.fixture
def night(scored_directory, tmp_path):
    """A copy of the footage, and a run of that copy."""
    shutil.copytree(scored_directory / "night", tmp_path / "night")
    metadata = open_run(scored_directory / "run").card
    Scorer(metadata.model, questions=[MOTION]).score_into(tmp_path / "run", tmp_path / "night")
    return tmp_path / "night", tmp_path / "run"


def list_cameras_and_times(run, *options):
    return sorted((event["camera"], event["time"][11:19]) for event in list_events(run, *options))


def test_find_events_incident_across_files_is_one_event_with_camera_and_time(scored_directory, scorer, tmp_path):
    first, second = sorted(
        find_events(scored_directory / "run", threshold=0.5, camera="gate"), key=lambda event: event.time
    )
    assert (first.video, len(first.later_videos), first.label) == ("2027-01-02/23/gate/59.20", 2, "moving")
    assert first.source.endswith("59.20.mp4") and first.time_source == "Frigate's folders, in UTC"
    assert second.time.isoformat().startswith("2027-01-03T00:00:03")
    scorer.score_into(tmp_path / "run", write_yard(tmp_path / "whole.mp4", seconds=56, incidents=INCIDENTS))
    whole = sorted(find_events(tmp_path / "run", threshold=0.5), key=lambda event: event.start)
    for shift, event, expected in zip((0, 40), (first, second), whole, strict=True):
        assert (shift + event.start_s, shift + event.end_s) == pytest.approx(
            (expected.start_s, expected.end_s), abs=0.54
        )
        assert (16 * shift + event.start, 16 * shift + event.end) == pytest.approx(
            (expected.start, expected.end), abs=9
        )


@pytest.mark.parametrize("options", [["--threshold", 0.5], ["--top", 3]])
def test_events_filters_select_by_camera_and_time(scored_directory, options, monkeypatch):
    run = scored_directory / "run"
    late, early, yard = list_cameras_and_times(run, *options)[
        :3
    ]  # sorted by time of day, and the later event is after midnight
    assert (early[0], late[0], yard[0]) == ("gate", "gate", "yard")
    assert list_cameras_and_times(run, *options, "--camera", "yard") == [yard]
    assert list_cameras_and_times(run, *options, "--since", "2027-01-03T01:00+01:00") == [late]
    assert list_cameras_and_times(run, *options, "--since", "2027-01-02T23:59:35Z", "--until", "2027-01-03T00:00Z") == [
        early
    ]
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "America/New_York")
        time.tzset()
        selections = (
            list_cameras_and_times(run, *options, "--between", "19:00-06:00"),
            list_cameras_and_times(run, *options, "--since", "2027-01-02T19:00"),
        )
        table = run_cli("events", run, *options).stdout
    time.tzset()
    assert selections == ([late], [late]) and "2027-01-02 19:00:03" in table
    assert list_cameras_and_times(run, *options, "--since", "2028-01-01") == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--camera", "door", "--since", "2028-01-01"], "its cameras are gate, yard"),
        (["--since", "yesterday"], "such as 2027"),
        (["--between", "22-6"], "22:00-06:00"),
        (["--since", "2027-01-03", "--until", "2027-01-02"], "not before"),
    ],
)
def test_events_invalid_filter_exits_with_status_2(scored_directory, options, message):
    result = run_cli("events", scored_directory / "run", *options)
    assert result.returncode == 2 and message in result.stderr


def test_events_new_after_failed_post_delivers_each_event_once(night):
    footage, run = night
    statuses = iter([200, 503])
    with closing(HttpServer({"/hook": lambda request: request.write_response(next(statuses, 200))})) as server:
        command = "events", run, "--new", "--webhook", server.get_url("/hook?key=s3cr3t")
        failed = run_cli(*command)
        assert failed.returncode == 1 and "2 events did not reach" in failed.stderr
        assert [run_cli(*command).returncode for _ in range(2)] == [0, 0]
        assert len(server.posted) == 4 and len({event["id"] for event in server.posted}) == 3
        for start in 16, 24:  # An event that begins, and then grows.
            write_yard(footage / f"2027-01-02/23/yard/59.{20 + start}.mp4", start, 8, incidents=[(20, 30)])
            assert run_cli("score", footage, "--out", run).returncode == run_cli(*command).returncode == 0
            assert len(server.posted) == 5
    assert len(list_cameras_and_times(run, "--new")) == 4 and list_cameras_and_times(run, "--new") == []
    assert not any(b"s3cr3t" in path.read_bytes() for path in run.iterdir() if path.is_file())
    assert "s3cr3t" not in failed.stderr


def test_score_unfinished_mp4_is_deferred_while_recent(night):
    footage, run = night
    result = run_cli("score", footage, "--out", run)
    assert (result.returncode, result.stdout, result.stderr) == (0, "Nothing new in 9 videos.\n", "")
    whole = write_yard(footage.parent / "whole.mp4", 16, 8).read_bytes()
    (path := footage / "2027-01-02/23/yard/59.36.mp4").write_bytes(whole[: len(whole) // 2])
    result = run_cli("score", footage, "--out", run)
    assert result.returncode == 0 and "still being written" in result.stdout and len(open_run(run).videos) == 9
    assert run_cli("score", path, "--out", run).returncode == 1
    os.utime(path, (0, time.time() - 3600))
    assert run_cli("score", footage, "--out", run).returncode == 1
    path.write_bytes(whole)
    assert run_cli("score", footage, "--out", run).returncode == 0 and len(open_run(run).videos) == 10


def test_score_into_stream_that_grows_while_read_is_deferred(scorer, tmp_path):
    content = write_yard(tmp_path / "whole.ts", seconds=30, incidents=[(0, 30)]).read_bytes()
    stop = threading.Event()
    (path := tmp_path / "gate" / "a.ts").parent.mkdir()
    path.write_bytes(content[: 188 * 100])

    def append_packets():
        for packet_index in range(100, 1000):
            with path.open("ab") as file:
                file.write(content[188 * packet_index : 188 * (packet_index + 1)])
            if stop.wait(0.05):
                return

    (thread := threading.Thread(target=append_packets)).start()
    result = scorer.score_into(tmp_path / "run", path.parent)
    stop.set()
    thread.join()
    assert (result.deferred, result.failures, open_run(tmp_path / "run").videos) == ((str(path),), {}, {})


def test_score_after_forget_before_does_not_restore_videos(night):
    footage, run = night
    write_clip(footage / "undated.mp4", 20)
    run_cli("score", footage, "--out", run)
    assert "Forgot 7 videos" in run_cli("forget", run, "--before", "2027-01-03T00:00:04Z").stderr
    expected_names = {"2027-01-03/00/gate/00.00", "2027-01-03/00/gate/00.08", "undated"}
    assert set(open_run(run).videos) == set(pd.read_parquet(run / "scores").video) == expected_names
    assert run_cli("score", footage, "--out", run).stdout.startswith("Nothing new")
    assert set(open_run(run).videos) == expected_names


def test_forget_missing_on_unmounted_disk_is_refused(night):
    footage, run = night
    footage.rename(unmounted := footage.with_name("unmounted"))
    for _ in range(2):
        with pytest.raises(VadscoreError, match="absent or empty"):
            forget(run, missing=True)
        footage.mkdir(exist_ok=True)
    unmounted.replace(footage)
    shutil.rmtree(footage / "2027-01-02")
    assert len(forget(run, missing=True).videos) == 7
    assert len(open_run(run).videos) == pd.read_parquet(run / "scores").video.nunique() == 2
    assert run_cli("forget", run).returncode == 2


def test_score_into_ignored_region_affects_neither_model_nor_change_detector(tiny_siglip, tmp_path):
    (site := tmp_path / "site.toml").write_text('[gate]\nignore = [[0, 0, 0.25, 0.2]]\nask = "a fox"\nthreshold = 0.9')
    for name, with_overlay in ("calm", False), ("overlay", True):
        write_frigate(tmp_path / name, "gate", 1, with_overlay=with_overlay, incidents=[(2, 4)])
        Scorer(tiny_siglip, site=site).score_into(tmp_path / f"{name}-run", tmp_path / name)
    calm, overlay = (open_run(tmp_path / f"{name}-run") for name in ("calm", "overlay"))
    assert calm.table().equals(overlay.table()) and overlay.answers("a fox").still.mean() > 0.5
    write_frigate(tmp_path / "overlay", "gate", 2, with_overlay=True, incidents=[(2, 4)])
    run_cli("score", tmp_path / "overlay", "--out", overlay.path)  # The run stores its site file.
    assert open_run(overlay.path).answers().still[-14:].all()

    Scorer(tiny_siglip).score_into(tmp_path / "whole", tmp_path / "overlay")
    assert not open_run(tmp_path / "whole").answers().still.any()
    assert Scorer(tiny_siglip, site=site).score_into(tmp_path / "whole", tmp_path / "overlay").units == 30
    assert open_run(tmp_path / "whole").answers().still[-14:].all()


def test_events_new_undated_stream_that_has_grown_does_not_repeat_alert(scorer, tmp_path):
    content = write_yard(tmp_path / "whole.ts", seconds=30, incidents=[(2, 5), (24, 27)]).read_bytes()
    path = tmp_path / "gate" / "a.ts"
    path.parent.mkdir()
    delivered = []
    for size in len(content) // 2 // 188 * 188, len(content):
        path.write_bytes(content[:size])
        os.utime(path, (size, size))
        scorer.score_into(tmp_path / "run", path.parent)
        delivered.append([round(event["start_s"]) for event in list_events(tmp_path / "run", "--new")])
    assert delivered == [[2], [24]]


def test_score_corrected_time_zone_moves_videos_without_scoring(scorer, tmp_path):
    write_yard(tmp_path / "gate" / "20270102_231420.mp4", seconds=2)
    scorer.score_into(run := tmp_path / "run", tmp_path / "gate")
    (tmp_path / "site.toml").write_text('[gate]\ntimezone = "Asia/Tokyo"')
    assert run_cli("score", tmp_path / "gate", "--out", run, "--site", tmp_path / "site.toml").stdout.startswith("Noth")
    assert str(pd.read_parquet(run / "scores").time.min()) == "2027-01-02 14:14:20+00:00"
    assert "23:14:20 JST" in run_cli("events", run, "--threshold", 0, "--between", "23:00-23:30").stdout
    assert list_cameras_and_times(run, "--threshold", 0, "--since", "2027-01-02T23:00Z") == []


@pytest.mark.parametrize("fps", [1, 5, 60])
def test_score_other_frame_rate_samples_by_time_and_counts_file_frames(tiny_siglip, tmp_path, fps):
    clip = write_yard(tmp_path / "a.mp4", seconds=12, fps=fps, incidents=[(4, 7)])
    units = list(Scorer(tiny_siglip, ask="a square").score(clip))
    assert [unit.start for unit in units[1:]] == [unit.end for unit in units[:-1]] and units[-1].end == 12 * fps
    changed = [unit for unit in units if not np.allclose(unit.embedding, units[0].embedding)]
    assert (changed[0].start_s, changed[-1].end_s) == pytest.approx((4, 7), abs=0.55)
