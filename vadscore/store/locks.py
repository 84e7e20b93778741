"""The locks that let several processes write to one run. The operating system releases them when a process dies.

They are taken in this order: the planning lock, the commit lock, a write transaction of the state database.
"""

import json
import secrets
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from vadscore.errors import ConflictError, VadscoreError
from vadscore.store.files import TEMPORARY_SUFFIX

COMMIT_TIMEOUT_S = 60.0
PLANNING_TIMEOUT_S = 3600.0
"""Planning computes the digest of every moved file, which takes long after a whole archive was moved."""
_POLL_INTERVAL_S = 0.005


@contextmanager
def translate_write_errors(run_directory: Path) -> Iterator[None]:
    """Raise an `OSError` of the block as a `VadscoreError` that names `run_directory`."""
    try:
        yield
    except OSError as error:
        raise VadscoreError(
            f"cannot write to {run_directory}: {error.strerror or error}. "
            "Stored results are intact; fix the cause and run the same command again"
        ) from error


@contextmanager
def lock_commit(run_directory: Path) -> Iterator[None]:
    """Hold the exclusive right to change segments, claims and `detector.json`. Not reentrant."""
    with translate_write_errors(run_directory), ExitStack() as stack:
        # The next holder waits inside the queue lock, so a process that commits in a loop cannot starve it.
        with _hold_lock(run_directory / ".queue.lock", COMMIT_TIMEOUT_S):
            # Writers of formats 1 and 2 hold this file for a whole command, so they exclude this writer too.
            stack.enter_context(_hold_lock(run_directory / ".lock", COMMIT_TIMEOUT_S))
        yield


@contextmanager
def lock_planning(run_directory: Path) -> Iterator[None]:
    """Hold the exclusive right to name, claim, update and remove videos. Other writers continue to commit."""
    with _hold_lock(run_directory / ".planning.lock", PLANNING_TIMEOUT_S):
        yield


@contextmanager
def _hold_lock(path: Path, timeout_s: float) -> Iterator[None]:
    lock = FileLock(path)
    with translate_write_errors(path.parent):
        try:
            lock.acquire(timeout_s, poll_interval=_POLL_INTERVAL_S)
        except Timeout:
            raise ConflictError(
                f"{path.parent}: another process has held {path.name} for {timeout_s:g} s; resume or end that process"
            ) from None
    try:
        yield
    finally:
        lock.release()


class Claims:
    """The videos that one writer is scoring, which other writers leave alone for as long as it lives.

    `.claims-ID.json` maps video names to sources, and is valid while `.claims-ID.lock` is held. All methods but
    `close` require the commit lock.
    """

    def __init__(self, run_directory: Path) -> None:
        self.sources: dict[str, str] = {}
        self._path = run_directory / f".claims-{secrets.token_hex(8)}.json"
        self._lock = FileLock(self._path.with_suffix(".lock"), thread_local=False)

    def register_writer(self) -> None:
        """Make this writer visible to others, with no claim yet."""
        self._lock.acquire()

    def write_sources(self, sources: Mapping[str, str]) -> None:
        """Replace this writer's claims by `sources`, a mapping from video name to source."""
        # A claim does not outlive its process, so it needs no fsync.
        temporary_path = self._path.with_suffix(TEMPORARY_SUFFIX)
        temporary_path.write_text(json.dumps(sources))
        temporary_path.replace(self._path)
        self.sources = dict(sources)

    def read_other_writers(self) -> list[dict[str, str]]:
        """Return the claims of each other live writer, and remove the files of dead writers."""
        claims = []
        for lock_path in self._path.parent.glob(".claims-*.lock"):
            if lock_path.stem == self._path.stem:
                continue
            try:
                with FileLock(lock_path, blocking=False):
                    pass
            except Timeout:
                claims.append(_read_claim_file(lock_path.with_suffix(".json")))
            else:
                _remove_claim_files(lock_path)
        return claims

    def close(self) -> None:
        """Release all claims."""
        self._lock.release()
        _remove_claim_files(self._path)


def _read_claim_file(path: Path) -> dict[str, str]:
    try:
        return dict(json.loads(path.read_bytes()))
    except FileNotFoundError:
        return {}


def _remove_claim_files(path: Path) -> None:
    for suffix in (TEMPORARY_SUFFIX, ".json", ".lock"):
        path.with_suffix(suffix).unlink(missing_ok=True)
