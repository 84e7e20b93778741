"""A month of three cameras, through `score`, `events --new` and `forget` as cron would run them.

The files, the inputs, the store and the webhook are real. A kill is simulated by copying the run at that moment, and
putting the copy back once the command has ended.
"""

import io
import os
import shutil
from collections import Counter
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path
from unittest import mock
from zoneinfo import ZoneInfo

import av
import numpy as np
import pytest

from tests.commands import run_cli
from tests.fakes.pixel_encoder import PixelEncoder, to_brightness
from tests.servers import HttpServer
from vadscore import open_run
from vadscore.store.writer import RunWriter

HOUR_S = 3600
DAY_S = 24 * HOUR_S
START_TIME = datetime(2025, 10, 10, tzinfo=UTC).timestamp()
CLOCK_CHANGE_TIME = datetime(2025, 10, 26, 1, tzinfo=UTC).timestamp()  # Berlin repeats 02:00 to 03:00.
DAY_COUNT = 30
FILE_S = 12
FPS = 2
CORRECTION_DAY = 12
WRONG_SITE = '[gate]\ntimezone = "America/New_York"\n'
CORRECTED_SITE = '[gate]\ntimezone = "Europe/Berlin"\n[backyard]\nfiles = ["footage/frigate"]\n'


@dataclass
class Recording:
    path: Path
    start_time: float
    log_odds: np.ndarray  # [seconds]
    incident_s: int | None = None
    """Where an incident begins in this file."""
    delay_s: float = 0
    """How late the recorder uploads it."""
    is_growing: bool = False
    """Whether cron first sees a part of it."""

    def encode(self):
        buffer = io.BytesIO()
        with av.open(buffer, "w", {".ts": "mpegts", ".mp4": "mp4"}[self.path.suffix]) as container:
            stream = container.add_stream("libx264", FPS, options={"qp": "0", "preset": "ultrafast", "threads": "1"})
            stream.cctx.height = stream.cctx.width = 32
            for brightness in to_brightness(self.log_odds).repeat(FPS):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((32, 32, 3), brightness))))
            container.mux(stream.encode())
        return buffer.getvalue()


def plan_recordings(footage, rng):
    """`gate` has local times and a busy scene, `yard` has Frigate's layout, and `shed` reuses three undated names."""
    recordings = []

    def add_recording(path, start_time, incident_rate, ordinary_peak=-4.0, **options):
        log_odds = rng.uniform(-6, -5, FILE_S)
        log_odds[1:3] = ordinary_peak
        incident_s = int(rng.integers(4, 9)) if rng.random() < incident_rate else None
        if incident_s:
            log_odds[1:3] = -5
            log_odds[incident_s : incident_s + 3] = rng.uniform(4, 7)
        recordings.append(Recording(footage / path, start_time, log_odds, incident_s, **options))

    def get_gate_path(start_time):
        return f"gate/{datetime.fromtimestamp(start_time, ZoneInfo('Europe/Berlin')):%Y-%m-%d/%Y%m%d_%H%M%S}.ts"

    def get_yard_path(start_time):
        return f"frigate/{datetime.fromtimestamp(start_time, UTC):%Y-%m-%d/%H/yard/%M.%S}.mp4"

    for day in range(DAY_COUNT):
        midnight = START_TIME + day * DAY_S
        for hour in range(3, 24, 4) if day not in (8, 9) else ():  # The camera is down on two days.
            start_time = midnight + hour * HOUR_S + int(rng.integers(3000))
            add_recording(get_gate_path(start_time), start_time, 0.15, rng.uniform(-3, -0.5), is_growing=hour == 23)
        start_time = midnight + int(rng.integers(23 * HOUR_S))
        add_recording(get_yard_path(start_time), start_time, 0.7, is_growing=rng.random() < 0.2)
        if (previous := recordings[-1]).incident_s and not previous.is_growing:  # It continues in a late file.
            previous.log_odds[previous.incident_s :] = 5
            start_time += FILE_S
            add_recording(get_yard_path(start_time), start_time, 0, delay_s=rng.choice([0, DAY_S]))
            recordings[-1].log_odds[:4] = 5
        if day % 2:
            add_recording(f"shed/ring{day % 3}.ts", midnight + 23 * HOUR_S, 0.8, is_growing=True)
    for start_time in CLOCK_CHANGE_TIME - 1200, CLOCK_CHANGE_TIME + 600:  # 02:40, then 02:10
        add_recording(get_gate_path(start_time), start_time, 1)
    return recordings


class Simulation:
    def __init__(self, directory, model, rng):
        self.run = directory / "run"
        self.footage = directory / "footage"
        self.site = directory / "site.toml"
        self.recordings = plan_recordings(self.footage, rng)
        self.server = HttpServer({"/hook": self._receive_post})
        self.received = []
        self.killed_ids = []
        self.killed_score_count = 0
        self._model = model
        self._rng = rng
        self._snapshot = directory / "snapshot"
        self._unwritten = list(self.recordings)
        self._fresh_paths = set()  # written since all events were last delivered
        self._webhook_is_down = False
        self._kill_at_post = False

    def run_day(self, day):
        now = START_TIME + (day + 1) * DAY_S
        self.site.write_text(WRONG_SITE if day < CORRECTION_DAY else CORRECTED_SITE)
        self._write_files(now)
        self._rotate_files(now - 7 * DAY_S)
        if day == 20:
            self._score_without_disk()
        is_scored = self._score(kill=0 < day < DAY_COUNT and self._rng.random() < 0.2)
        self._webhook_is_down = day in (5, 6, CORRECTION_DAY - 1, 22)
        self._kill_at_post = day < DAY_COUNT and self._rng.random() < 0.25
        is_delivered = self._deliver()
        if is_scored and is_delivered:
            self._fresh_paths.clear()
        if day % 3 == 2:
            before = datetime.fromtimestamp(now - 5 * DAY_S, UTC).isoformat()
            assert run_cli("forget", self.run, "--before", before).returncode == 0

    def _write_files(self, now):
        for recording in list(self._unwritten):
            if recording.start_time + recording.delay_s >= now:
                continue
            content = recording.encode()
            modified_time = recording.start_time + FILE_S
            if recording.is_growing:
                content = content[: len(content) * 3 // 4 // 188 * 188]
                modified_time = None if recording.path.suffix == ".mp4" else modified_time - FILE_S / 4
                recording.is_growing = False
            else:
                self._unwritten.remove(recording)
            recording.path.parent.mkdir(parents=True, exist_ok=True)
            recording.path.write_bytes(content)
            os.utime(recording.path, modified_time and (modified_time, modified_time))
            self._fresh_paths.add(str(recording.path))

    def _rotate_files(self, before):
        for recording in self.recordings:
            if recording.start_time < before and recording.path.parent.name != "shed":
                recording.path.unlink(missing_ok=True)

    def _score_without_disk(self):
        unmounted = self.footage.rename(self.footage.with_name("unmounted"))
        self.footage.mkdir()
        assert run_cli("score", self.footage, "--out", self.run).returncode != 0
        assert run_cli("forget", self.run, "--missing").returncode != 0
        unmounted.replace(self.footage)

    def _score(self, kill):
        remaining_units = iter(range(int(self._rng.integers(60)), -1, -1) if kill else ())
        append_unit = RunWriter.append_unit

        def append_until_kill(writer, *arguments):
            append_unit(writer, *arguments)
            if next(remaining_units, None) == 0:
                writer.flush()
                shutil.copytree(self.run, self._snapshot)
                self.killed_score_count += 1

        with mock.patch.object(RunWriter, "append_unit", append_until_kill):
            result = run_cli(
                "score", self.footage, "--out", self.run, "--site", self.site, "--model", self._model, "--fps", 16
            )
        assert result.returncode in (0, 1) and "Traceback" not in result.stderr, result.stderr
        return not self._restore_snapshot()

    def _deliver(self):
        result = run_cli("events", self.run, "--new", "--webhook", self.server.get_url("/hook"))
        assert result.returncode == 0 or self._webhook_is_down, result.stderr
        return not self._restore_snapshot() and result.returncode == 0

    def _receive_post(self, request):
        event = self.server.posted[-1]
        if not self._webhook_is_down and not self._snapshot.exists():  # A killed process posts nothing more.
            self.received.append(event | {"is_fresh": get_recorded_path(event) in self._fresh_paths})
            if self._kill_at_post:
                shutil.copytree(self.run, self._snapshot)
                self.killed_ids.append(event["id"])
        request.write_response(503 if self._webhook_is_down else 200)

    def _restore_snapshot(self):
        if not self._snapshot.exists():
            return False
        shutil.rmtree(self.run)
        self._snapshot.rename(self.run)
        return True


def get_recorded_path(event):
    return event["source"].removesuffix(" (overwritten)")


@pytest.mark.parametrize("seed", range(int(os.environ.get("SIMULATION_SEEDS", 1))))
def test_month_of_cron_delivers_every_incident_exactly_once(tmp_path, tiny_siglip, monkeypatch, seed):
    monkeypatch.setattr("vadscore.engine.dual_encoder.model.DualEncoder", PixelEncoder)
    simulation = Simulation(tmp_path, tiny_siglip, np.random.default_rng(seed))
    with closing(simulation.server):
        for day in range(DAY_COUNT + 2):
            simulation.run_day(day)

    post_counts = Counter(event["id"] for event in simulation.received)
    assert post_counts == Counter(set(post_counts)) + Counter(simulation.killed_ids)
    assert [event for event in simulation.received if not event["is_fresh"]] == []
    events = {event["id"]: event for event in simulation.received}.values()
    # If the second file of an incident is scored first, the alert names that file.
    continued = {
        (str(later.path), 0): (str(earlier.path), earlier.incident_s)
        for earlier, later in pairwise(simulation.recordings)
        if later.log_odds[0] > 0
    }
    positions = [(get_recorded_path(event), round(event["start_s"])) for event in events]
    delivered = Counter(continued.get(position, position) for position in positions)
    incidents = Counter(
        (str(recording.path), recording.incident_s) for recording in simulation.recordings if recording.incident_s
    )
    false_alarms = Counter({key: count for key, count in delivered.items() if key[1] <= 2 and "gate" in key[0]})
    assert delivered - false_alarms == incidents
    assert set(false_alarms.values()) == {1}

    assert incidents.total() > 40 and simulation.killed_ids and simulation.killed_score_count
    assert {"gate", "yard", "backyard"} <= {event["camera"] for event in events}
    start_times = {str(recording.path): recording.start_time for recording in simulation.recordings}
    for event in events:
        start_time = start_times[get_recorded_path(event)]
        if event["time"] and start_time > START_TIME + CORRECTION_DAY * DAY_S:
            assert datetime.fromisoformat(event["time"]).timestamp() == pytest.approx(
                start_time + event["start_s"], abs=0.01
            )
    assert len(open_run(simulation.run).videos) < len(simulation.recordings) / 3
