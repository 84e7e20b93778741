"""Reading text files as editors and spreadsheets save them: content, header detection and frame numbers."""

import csv
import io
import json
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from pathlib import Path

import pyarrow as pa
from numpy.lib.format import MAGIC_PREFIX as NPY_MAGIC

from vadscore.bench.formats.limits import MAX_FRAME
from vadscore.errors import InputError, InputNotFoundError, VadscoreError
from vadscore.scores.csv_output import unescape_formula

FRAME_NUMBER_PATTERN = r"^[-+]?[0-9]{1,15}([.,]0{1,2}|(\.[0-9]{1,18})?[eE]\+?[0-9]{1,2})?$"
"""Matches 16, 16.0 and 1e+05, but not 1.000, which is ambiguous between one and a thousand."""
MAX_TITLE_LINES = 50
"""A header must be within this many lines of the top."""
_CHUNK_BYTES = 16 << 20
_MAX_BUFFERED_BYTES = 128 << 20
_TIME_COLUMN_PATTERN = re.compile(
    r"start|begin|stop|time|second|interval|segment|snippet|(?<![a-z])(end|ending|from|to|frame|unit)(?![a-z])"
)


@contextmanager
def prefix_errors(path: str | Path) -> Iterator[None]:
    """Prefix error messages with `path`, and convert I/O and parser errors to `InputError`."""
    try:
        yield
    except UnicodeDecodeError:
        raise InputError(f"{path}: the file is not UTF-8 text; save it as 'CSV UTF-8'") from None
    except json.JSONDecodeError as error:
        raise InputError(f"{path}: invalid JSON: {error}") from None
    except FileNotFoundError:
        raise InputNotFoundError(f"{path}: there is no such file") from None
    except VadscoreError as error:
        raise type(error)(f"{path}: {error}") from None
    except (OSError, ValueError, EOFError, RecursionError, csv.Error, pa.ArrowException) as error:
        raise InputError(f"{path}: {error}") from None


def list_visible_files(directory: Path, suffixes: Collection[str]) -> list[Path]:
    """Return the sorted paths below `directory` that have one of `suffixes` and are not hidden."""
    paths = (path for path in directory.rglob("*") if path.suffix.lower() in suffixes and path.is_file())
    return sorted(path for path in paths if not any(part.startswith(".") for part in path.relative_to(directory).parts))


def read_bytes(path: Path, max_bytes: int, max_lines: float = math.inf, *, allow_empty: bool = False) -> bytes:
    """Return the content of a text file, decompressed if `path` ends in `.gz`.

    A large file is checked against `max_bytes` and `max_lines` in a first pass, before it is held in memory.
    """

    def iterate_chunks() -> Iterator[bytes]:
        compression = "gzip" if path.suffix.lower() == ".gz" else None
        with path.open("rb") as file, pa.input_stream(file, compression) as stream:
            yield from iter(partial(stream.read, _CHUNK_BYTES), b"")

    buffered_chunks = []
    byte_count = line_count = 0
    for chunk in iterate_chunks():
        byte_count += len(chunk)
        line_count += chunk.count(b"\n")
        if max(byte_count, path.stat().st_size) > max_bytes:
            raise InputError(f"the file has more than {max_bytes >> 20:,} MB of text, which is the limit")
        if line_count > max_lines + MAX_TITLE_LINES:
            raise InputError(f"the file has more than {max_lines:,} rows, which is the limit")
        if byte_count <= _MAX_BUFFERED_BYTES or not path.is_file():  # A pipe cannot be read twice.
            buffered_chunks.append(chunk)
    content = b"".join(buffered_chunks if byte_count == sum(map(len, buffered_chunks)) else iterate_chunks())
    if content.startswith(NPY_MAGIC):
        raise InputError("the file is a NumPy array, not text; rename it to end in .npy")
    if not allow_empty and not re.search(rb"[^\s,;\xef\xbb\xbf]", content):
        raise InputError("the file is empty")
    return content


@dataclass(frozen=True)
class Header:
    line_number: int
    """Counted from 1."""
    separator: str
    names: tuple[str, ...]

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """`names` in lower case."""
        return tuple(name.casefold() for name in self.names)


def find_header(content: bytes, required: Sequence[str]) -> Header | None:
    """Return the first line that has all `required` columns when split at a supported separator."""
    for header in _generate_header_candidates(content):
        if set(required) <= set(header.columns):
            if duplicates := [name for name in required if header.columns.count(name) > 1]:
                raise InputError(f"line {header.line_number}: two columns are named {duplicates[0]}")
            return header
    return None


def find_nearest_header(content: bytes, layouts: Mapping[str, Sequence[str]]) -> tuple[str, Header] | None:
    """Return the layout name and the line with the most columns in common, or None. Ties go to the first layout."""
    headers = list(_generate_header_candidates(content))
    overlaps = {
        (name, header): len(set(columns) & set(header.columns))
        for name, columns in layouts.items()
        for header in headers
    }
    return max(overlaps, key=overlaps.__getitem__) if any(overlaps.values()) else None


def has_time_column(columns: Sequence[str]) -> bool:
    """Return whether the name of any column suggests a position within a video."""
    return any(_TIME_COLUMN_PATTERN.search(column) for column in columns)


def _generate_header_candidates(content: bytes) -> Iterator[Header]:
    lines = io.TextIOWrapper(io.BytesIO(content[: 1 << 16]), "utf-8-sig", errors="replace")
    for line_number, line in enumerate(islice(lines, MAX_TITLE_LINES), 1):
        for separator in ",;\t|":
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            yield Header(line_number, separator, tuple(unescape_formula(cell.strip()) for cell in cells))


def iterate_table_rows(content: bytes, header: Header) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield the location and cells of each non-empty row below `header`. Missing trailing cells are empty."""
    lines = islice(io.StringIO(content.decode("utf-8-sig"), newline=None), header.line_number, None)
    reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True, strict=True)
    while True:
        location = f"line {header.line_number + reader.line_num + 1}"
        try:
            cells = [unescape_formula(cell.strip()) for cell in next(reader)]
        except StopIteration:
            return
        except csv.Error as error:
            raise InputError(f"{location}: a quotation mark is misplaced or never closed ({error})") from None
        if any(cells[len(header.columns) :]):
            raise InputError(f"{location}: the row has more cells than the header; quote cells that contain separators")
        if any(cells):
            yield location, dict.fromkeys(header.columns, "") | dict(zip(header.columns, cells, strict=False))


def iterate_normalized_lines(content: bytes) -> Iterator[tuple[int, str]]:
    """Yield the number and text of each non-empty line, with its fields separated by single spaces."""
    for line_number, line in enumerate(io.StringIO(content.decode("utf-8-sig"), newline=None), 1):
        if normalized := " ".join(re.findall(r'[^\s,;"]+', line)):
            yield line_number, normalized


def parse_frame_number(text: str | int) -> int:
    """Parse a cell as a frame number. Negative numbers are accepted, since some formats pad with -1."""
    if isinstance(text, int):
        return text
    value = float(text.replace(",", ".")) if re.match(FRAME_NUMBER_PATTERN, text) else None
    if value is None or not value.is_integer():
        raise InputError(format_frame_number_error(text))
    if abs(value) > MAX_FRAME:
        raise InputError(f"frame {text} is past the limit of {MAX_FRAME:,}")
    return int(value)


def format_frame_number_error(text: str) -> str:
    return f"{text[:40]!r} is not a frame number; expected an integer with no thousands separator"
