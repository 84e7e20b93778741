"""Size limits of evaluation inputs."""

from vadscore.errors import InputError

MAX_FRAME = 10**9
MAX_ROWS = 20_000_000
MAX_INTERVALS = 1_000_000
MAX_FILE_BYTES = 64 << 20
"""Limit of a label file, a JSON score file and a text file of boxes."""


def check_row_count(row_count: int) -> None:
    if row_count > MAX_ROWS:
        raise InputError(f"the input has {row_count:,} rows; the limit is {MAX_ROWS:,}")


def check_interval_count(interval_count: int) -> None:
    if interval_count > MAX_INTERVALS:
        raise InputError(f"the labels have more than {MAX_INTERVALS:,} intervals, which is the limit")
