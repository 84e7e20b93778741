import os
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.factories.runs import write_run
from vadscore import InputError, NotFoundError, VadscoreError
from vadscore.store import state
from vadscore.store.cameras import read_camera_states, set_camera_status
from vadscore.store.gaps import Gap, add_gaps, read_gaps, read_last_gap_end
from vadscore.store.json_lines import read_json_lines
from vadscore.store.state import read_state, write_state

GAPS = [Gap("door", 1.5, 2.5, "down", "timed out"), Gap("yard", 2.0, 9.0, "overload", units=14)]


@pytest.fixture
def run(tmp_path):
    path = write_run(tmp_path / "run ?#%41", {"clip": [0.5]})
    add_gaps(path, GAPS)
    return path


def test_add_gaps_stores_table_and_json_lines(run):
    assert read_gaps(run) == GAPS
    assert read_gaps(run, camera="yard") == read_gaps(run, since=2.5) == GAPS[1:]
    assert (read_last_gap_end(run, "door"), read_last_gap_end(run, "gate")) == (2.5, None)
    assert next(read_json_lines(run / "gaps.jsonl")) == {
        "format": 1,
        "video": "door",
        "start": "1970-01-01T00:00:01.500+00:00",
        "end": "1970-01-01T00:00:02.500+00:00",
        "cause": "down",
        "detail": "timed out",
        "units": 0,
    }


def test_set_camera_status_merges_details(run):
    set_camera_status(run, "door", "online", {"topic": "a"})
    set_camera_status(run, "door", "offline", {"cause": "b"})
    (camera,) = read_camera_states(run).values()
    assert (camera.name, camera.status, camera.details) == ("door", "offline", {"topic": "a", "cause": "b"})


def test_write_state_on_error_rolls_back(run):
    with pytest.raises(KeyError), write_state(run) as connection:
        assert connection.execute("PRAGMA journal_mode").fetchone() == ("wal",)
        connection.execute("DELETE FROM gaps")
        assert read_gaps(run) == GAPS
        raise KeyError
    assert read_gaps(run) == GAPS


def test_write_state_from_many_threads_serializes_transactions(run):
    def increment(_):
        with write_state(run) as connection:
            (units,) = connection.execute("SELECT max(units) FROM gaps").fetchone()
            connection.execute("UPDATE gaps SET units = ?", (units + 1,))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(increment, range(20)))
    assert read_gaps(run)[0].units == 34


def test_write_state_after_busy_timeout_names_database(run, monkeypatch):
    monkeypatch.setattr(state, "BUSY_TIMEOUT_S", 0.01)
    with write_state(run), pytest.raises(VadscoreError, match=r"state\.sqlite: database is locked"):
        add_gaps(run, GAPS)


def test_write_state_outside_run_creates_nothing(tmp_path):
    with pytest.raises(NotFoundError, match="is not a run"):
        add_gaps(tmp_path, GAPS)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("is_writable", [True, False])
def test_read_state_creates_no_file_and_sees_uncheckpointed_commits(run, monkeypatch, is_writable):
    monkeypatch.setattr(os, "access", lambda *_: is_writable)
    paths = set(run.iterdir())
    with read_state(run) as connection:
        assert is_writable or set(run.iterdir()) == paths
        with pytest.raises(sqlite3.OperationalError, match="readonly"):
            connection.execute("DELETE FROM gaps")
    assert read_gaps(run) == GAPS and set(run.iterdir()) == paths
    with closing(sqlite3.connect(run / "state.sqlite", isolation_level=None)) as connection:
        connection.execute("DELETE FROM gaps WHERE video = 'door'")
        assert read_gaps(run) == GAPS[1:]


def test_read_state_with_later_schema_or_damage_names_database(run):
    with write_state(run) as connection:
        connection.execute("PRAGMA user_version = 99")
    with pytest.raises(InputError, match=r"state\.sqlite has schema version 99"):
        read_gaps(run)
    (run / "state.sqlite").write_bytes(b"no database" * 100)
    with pytest.raises(InputError, match=r"state\.sqlite is damaged"):
        read_gaps(run)
