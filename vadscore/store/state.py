"""Transactions on `state.sqlite`, which holds the mutable part of a run: events, marks, deliveries, gaps, cameras.

Every transaction has its own connection, so any thread of any process may open one.
"""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from vadscore.errors import InputError, VadscoreError
from vadscore.store.files import read_file_signature
from vadscore.store.locks import lock_commit
from vadscore.store.metadata import read_metadata, write_metadata
from vadscore.store.state_schema import SCHEMA_VERSION, create_tables

STATE_FILE = "state.sqlite"
BUSY_TIMEOUT_S = 60.0


@contextmanager
def write_state(run_directory: Path) -> Iterator[sqlite3.Connection]:
    """Run one exclusive write transaction, which is committed unless the block raises.

    A run of format 1 or 2 becomes format 3 first. Other writers wait for the block, so it must do no network I/O.

    Raises:
        VadscoreError: The database is damaged, the disk is full or read-only, or the busy timeout expired.
    """
    path = run_directory / STATE_FILE
    with _translate_errors(path):
        if not _is_initialized(path):
            read_metadata(run_directory)  # Raises before a lock file is created in a directory that is no run.
            with lock_commit(run_directory):
                write_metadata(run_directory, read_metadata(run_directory))
                initialize_state(run_directory)
        with closing(_open_connection(path, "mode=rw")) as connection:
            connection.execute("BEGIN IMMEDIATE")
            yield connection
            connection.execute("COMMIT")


@contextmanager
def read_state(run_directory: Path) -> Iterator[sqlite3.Connection]:
    """Read one consistent snapshot, also of a read-only run.

    A run without a state database gives an in-memory one, with the contents that migration would give it.
    """
    path = run_directory / STATE_FILE
    with _translate_errors(path):
        if path.exists():
            with closing(_connect_reader(path)) as connection:
                connection.execute("PRAGMA query_only = ON")
                connection.execute("BEGIN")
                if _read_schema_version(connection, path):
                    yield connection
                    return
        with closing(sqlite3.connect(":memory:", isolation_level=None)) as connection:
            connection.execute("BEGIN")
            create_tables(connection, run_directory)
            connection.execute("PRAGMA query_only = ON")
            yield connection


def initialize_state(run_directory: Path) -> None:
    """Create the database in one transaction, unless it exists. Requires the commit lock.

    `detector.json` must have format 3 already, so that no earlier release appends to a file after its import.
    """
    path = run_directory / STATE_FILE
    with _translate_errors(path):
        if not _is_initialized(path):
            with closing(_open_connection(path, "mode=rwc")) as connection:
                connection.execute("PRAGMA journal_mode = WAL")
                connection.execute("BEGIN IMMEDIATE")
                create_tables(connection, run_directory)
                connection.execute("COMMIT")


def _is_initialized(path: Path) -> bool:
    if not path.exists():
        return False
    with closing(_open_connection(path, "mode=rw")) as connection:
        return bool(_read_schema_version(connection, path))


def _read_schema_version(connection: sqlite3.Connection, path: Path) -> int:
    """Return 0 for a database whose creation was interrupted."""
    version: int = connection.execute("PRAGMA user_version").fetchone()[0]
    if version > SCHEMA_VERSION:
        raise InputError(f"{path} has schema version {version}; this release reads {SCHEMA_VERSION}. Upgrade vadscore")
    return version


def _open_connection(path: Path, uri_parameters: str) -> sqlite3.Connection:
    uri = f"{path.absolute().as_uri()}?{uri_parameters}"
    return sqlite3.connect(uri, timeout=BUSY_TIMEOUT_S, isolation_level=None, uri=True)


def _connect_reader(path: Path) -> sqlite3.Connection:
    if os.access(path, os.W_OK) and os.access(path.parent, os.W_OK):
        # A read-only connection would leave the -wal and -shm files behind.
        connection = _open_connection(path, "mode=rw")
        try:
            connection.execute("PRAGMA user_version")
            return connection
        except sqlite3.OperationalError:  # The disk is too full to create those files.
            connection.close()
    while not _has_log(path):
        # SQLite cannot lock a WAL database without creating files beside it. The copy is valid if no checkpoint ran.
        signature = read_file_signature(path)
        copy = sqlite3.connect(":memory:", isolation_level=None)
        with closing(_open_connection(path, "immutable=1")) as source:
            source.backup(copy)
        if read_file_signature(path) == signature and not _has_log(path):
            return copy
        copy.close()
    return _open_connection(path, "mode=ro")


def _has_log(path: Path) -> bool:
    """Return whether the database at `path` has a write-ahead log that is not empty."""
    try:
        return path.with_name(f"{path.name}-wal").stat().st_size > 0
    except FileNotFoundError:
        return False


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            raise InputError(
                f"{path} is damaged ({error}); restore it from a backup, or delete it to keep the scores and lose "
                "the marks and the record of deliveries"
            ) from error
        if isinstance(error, sqlite3.OperationalError):
            raise VadscoreError(f"cannot use {path}: {error}. Stored results are intact") from error
        raise
