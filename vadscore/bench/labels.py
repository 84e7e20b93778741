"""Loading labels from a file or from memory: which frames of which videos are anomalous."""

import io
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import pyarrow.csv

from vadscore.bench.formats import label_arrays, label_directories
from vadscore.bench.formats.arrays import create_pickle_error, is_pickle
from vadscore.bench.formats.label_entries import CLIP, MASK, LabelEntry, ParsedLabels, RegionReader
from vadscore.bench.formats.label_files import parse_labels, parse_lengths
from vadscore.bench.formats.limits import MAX_FILE_BYTES
from vadscore.bench.formats.matlab import read_matlab_labels
from vadscore.bench.formats.score_tables import LABEL_COLUMNS, read_label_column
from vadscore.bench.formats.table_columns import is_data_frame, select_columns, to_arrow_table
from vadscore.bench.formats.text_input import parse_frame_number, prefix_errors, read_bytes
from vadscore.bench.video_names import ALL_VIDEOS, NUMBERED_NAME, UBNORMAL_NAME, UCF_NAME, XD_NAME, NameIndex, get_stem
from vadscore.errors import InputError, UsageError, require_choice
from vadscore.messages import format_list

LabelsLike: TypeAlias = Any
"""`Labels`, a path, a data frame, a mapping from each video's name to its mask, or one mask for all videos."""

CONVENTIONS = {
    # The offsets that convert a written start and end to half-open from 0, and the description for the card.
    "half-open": (0, 0, "from 0, end excluded"),
    "inclusive": (0, 1, "from 0, end included"),
    "one-based": (-1, 0, "from 1, end included"),
}
_UNINDEXED_CONVENTIONS = {MASK: "a label for each frame", CLIP: "one label for all of a video's frames"}
_BENCHMARK_CONVENTIONS = {UCF_NAME: "one-based", XD_NAME: "half-open", UBNORMAL_NAME: "inclusive"}
XD_CLASSES = {"B1": "fighting", "B2": "shooting", "B4": "riot", "B5": "abuse", "B6": "car accident", "G": "explosion"}


@dataclass(frozen=True, order=True)
class Interval:
    """The frames `[start, end)`, counted from 0, and their class if the file has one."""

    start: int
    end: int
    class_name: str = ""


@dataclass(frozen=True)
class Label:
    """The label of one video."""

    name: str
    intervals: tuple[Interval, ...] = ()
    """The anomalous intervals, sorted. They may overlap or extend past the video's end. A normal video has none."""
    classes: tuple[str, ...] = ()
    frame_count: int | None = None
    reviewed: tuple[Interval, ...] | None = None
    """The frames that were reviewed, or None for all. Only `learn` uses it."""
    read_regions: RegionReader | None = field(default=None, repr=False, compare=False)
    """Set for tracks and pixel masks. Regions are extracted on the first call, since only RBDC and TBDC need them."""


@dataclass(frozen=True, eq=False)
class Labels:
    """The labels of a set of videos. `find` looks one up by any spelling of its name."""

    videos: Mapping[str, Label]
    format: str = "CSV"
    convention: str = "half-open"
    unlisted_normal: re.Pattern[str] | None = None
    """The names of this benchmark's normal videos, if the file omits them, such as XD-Violence's `..._label_A`."""
    notes: tuple[str, ...] = ()
    matches_by_number: bool = False
    """`1`, `01` and `Test001` name one video, as in UCSD and Avenue."""
    is_concatenated: bool = False
    """There is one mask, which may be the concatenation of all videos."""
    path: Path | None = None

    def find(self, name: str) -> Label | None:
        """Look up a video's label.

        Args:
            name: The video's name, with or without its directories and extension.

        Returns:
            The label, or None if the video is neither listed nor named as a normal video of this benchmark.

        Raises:
            InputError: `name` matches several videos.
        """
        if (listed_name := name if name in self.videos else self._name_index.find(name)) is not None:
            return self.videos[listed_name]
        stem = get_stem(name)
        if self.matches_by_number and (match := NUMBERED_NAME.fullmatch(stem)):
            return self._labels_by_number.get(int(match[1]))
        return Label(stem) if self.unlisted_normal and self.unlisted_normal.fullmatch(stem) else None

    def get_frame_count(self, name: str) -> int | None:
        """Return the frame count of the video `name`, if the labels have it."""
        return label.frame_count if (label := self.find(name)) else None

    def describe(self) -> str:
        """Return the interval convention and the file format, as the detector card prints them."""
        rule = _UNINDEXED_CONVENTIONS.get(self.convention) or CONVENTIONS[self.convention][2]
        return f"{self.convention}: {rule} ({self.format})"

    @cached_property
    def _name_index(self) -> NameIndex:
        return NameIndex(self.videos)

    @cached_property
    def _labels_by_number(self) -> dict[int, Label]:
        return {int(match[1]): label for name, label in self.videos.items() if (match := NUMBERED_NAME.fullmatch(name))}


def read_labels(path: str | PathLike[str], intervals: str | None = None) -> Labels:
    """Read labels in any supported format.

    Args:
        path: A label file or directory.
        intervals: half-open, inclusive or one-based; overrides the format's interval convention.

    Returns:
        The labels, with all intervals converted to half-open from 0.

    Raises:
        InputError: `path` is missing, matches no format, or has an invalid label.
        UsageError: `intervals` is unknown, or the format has no written intervals.
    """
    return load_labels(Path(path), intervals)


def load_labels(source: LabelsLike, intervals: str | None = None) -> Labels:
    """As `read_labels`, for a path or an object in memory. `Labels` are returned unchanged."""
    if isinstance(source, Labels):
        if intervals not in (None, source.convention):
            raise UsageError(f"the labels were read as {source.convention}; pass `intervals` to `read_labels`")
        return source
    if intervals is not None:
        require_choice("interval convention", intervals, CONVENTIONS)
    path = Path(source) if isinstance(source, str | PathLike) else None
    with prefix_errors(path or "the labels"):
        parsed = _parse_path(path) if path else _parse_object(source)
        if not parsed.entries:
            raise InputError("the table has a header but no rows" if path else "no videos are listed")
        if intervals and parsed.convention not in CONVENTIONS:
            raise UsageError(f"--intervals does not apply to a format with {_UNINDEXED_CONVENTIONS[parsed.convention]}")
        convention = intervals or parsed.convention
        overrides = {} if intervals else _find_benchmark_conventions(parsed)
        videos = _group_entries_by_video(parsed.entries, lambda name: overrides.get(name, convention))
    notes = ["The labels mix benchmarks, so each video's intervals follow its own benchmark's convention"] * bool(
        overrides
    )
    if path and (unmarked := [name for name in videos if not videos[name].intervals and _parse_xd_classes(name)]):
        notes.append(
            f"Named as violent but without an interval in {path.name}, so taken as normal: {format_list(unmarked)}"
        )
    return Labels(
        videos,
        parsed.format,
        convention,
        parsed.unlisted_normal,
        tuple(notes),
        parsed.matches_by_number,
        parsed.is_concatenated,
        path,
    )


def read_lengths(source: str | PathLike[str] | Mapping[str, int]) -> Labels:
    """Read frame counts, in order, from a CSV of `video,frames`, LAVAD's `test.txt`, a label file or a mapping."""
    if isinstance(source, Mapping):
        entries = [LabelEntry("lengths", str(name), [], frame_count=str(count)) for name, count in source.items()]
        return Labels(_group_entries_by_video(entries))
    path = Path(source)
    with prefix_errors(path):
        if _is_text_file(path) and (entries := parse_lengths(read_bytes(path, MAX_FILE_BYTES))):
            return Labels(_group_entries_by_video(entries))
    with prefix_errors("--lengths is not a CSV of video,frames, so it was read as labels"):
        labels = read_labels(path)
    if all(label.frame_count is None for label in labels.videos.values()):
        raise InputError(f"{path} gives no lengths; expected the columns video,frames, or LAVAD's test.txt")
    return labels


def _is_text_file(path: Path) -> bool:
    if is_pickle(path):
        raise create_pickle_error()
    return not path.is_dir() and path.suffix.lower() not in (".npy", ".npz", ".mat")


def _parse_path(path: Path) -> ParsedLabels:
    if path.is_dir():
        return label_directories.read_label_directory(path)
    if label_directories.is_ubnormal_file(path) and UBNORMAL_NAME.fullmatch(path.stem):
        return label_directories.read_ubnormal_files([path])
    if _is_text_file(path):
        return parse_labels(read_bytes(path, MAX_FILE_BYTES))
    return next(read_matlab_labels([path])) if path.suffix.lower() == ".mat" else label_arrays.read_array_file(path)


def _parse_object(source: Any) -> ParsedLabels:
    if isinstance(source, Mapping):
        return label_arrays.parse_label_mapping(source)
    if not is_data_frame(source):
        return label_arrays.parse_label_array(ALL_VIDEOS, source)
    table = to_arrow_table(source)
    columns = {name.strip().casefold() for name in table.column_names}
    if set(LABEL_COLUMNS) <= columns and not columns & {"track", "track_id"}:
        masks = read_label_column(table.column_names, lambda indices: select_columns(table, indices))
        return label_arrays.parse_label_mapping(masks)
    pyarrow.csv.write_csv(table, text := io.BytesIO())
    return parse_labels(text.getvalue())


def _find_benchmark_conventions(parsed: ParsedLabels) -> dict[str, str]:
    """Return each video's convention, if a file whose convention was inferred from its names mixes benchmarks."""
    if parsed.convention not in ("one-based", "inclusive"):
        return {}
    conventions = {
        entry.name: convention
        for entry in parsed.entries
        for pattern, convention in _BENCHMARK_CONVENTIONS.items()
        if pattern.fullmatch(get_stem(entry.name))
    }
    return conventions if len(set(conventions.values())) > 1 else {}


def _group_entries_by_video(
    entries: list[LabelEntry], get_convention: Callable[[str], str] = lambda name: "half-open"
) -> dict[str, Label]:
    entries_by_name = defaultdict(list)
    for entry in entries:
        entries_by_name[entry.name].append(entry)
    return {name: _build_label(video_entries, get_convention(name)) for name, video_entries in entries_by_name.items()}


def _build_label(entries: list[LabelEntry], convention: str) -> Label:
    first = entries[0]
    if not first.name:
        raise InputError(f"{first.location}: the video has no name")
    frame_count = None
    intervals: list[Interval] = []
    reviewed: list[Interval] = []
    for entry in entries:
        try:
            entry_intervals = _parse_intervals(entry.bounds, MASK if entry.is_mask else convention, entry.class_name)
            if entry is not first and bool(entry_intervals) != bool(intervals):
                raise InputError(f"the video is listed both as normal and with an interval; see {first.location}")
            if entry.frame_count and (frame_count := parse_frame_number(entry.frame_count)) < 1:
                raise InputError(f"the frame count must be at least 1, got {frame_count}")
            if entry.reviewed_bounds:
                with prefix_errors("the column reviewed"):
                    reviewed += _parse_intervals(entry.reviewed_bounds, convention)
        except InputError as error:
            raise InputError(f"{entry.location} ({entry.name}): {error}") from None
        intervals += entry_intervals
    class_names = tuple(sorted({interval.class_name for interval in intervals} - {""}))
    return Label(
        first.name,
        tuple(sorted(intervals)),
        (_parse_xd_classes(first.name) if intervals else ()) or class_names,
        frame_count,
        tuple(sorted(reviewed)) or None,
        cache(first.read_regions) if first.read_regions else None,
    )


def _parse_intervals(bounds: Sequence[str | int], convention: str, class_name: str = "") -> list[Interval]:
    if len(bounds) % 2 or "" in bounds:
        raise InputError("an interval needs both a start and an end")
    frames = [parse_frame_number(text) for text in bounds]
    start_offset, end_offset, _ = CONVENTIONS.get(convention, CONVENTIONS["half-open"])
    intervals = []
    for start, end in zip(frames[::2], frames[1::2], strict=True):
        if start == end == -1:
            continue
        if end < start:
            raise InputError(f"the interval ends at {end}, before it starts at {start}")
        if start < 0:
            raise InputError(f"the interval starts at {start}, before the first frame")
        interval = Interval(max(start + start_offset, 0), end + end_offset, class_name)
        if interval.start == interval.end:
            raise InputError(
                f"the interval from {start} to {end} contains no frame; "
                "leave both empty for a normal video, or pass --intervals inclusive if the end is included"
            )
        if class_name.casefold() == "normal":
            raise InputError("an interval marks anomalous frames, but its class is normal; list only the anomalies")
        intervals.append(interval)
    return intervals


@lru_cache(1 << 14)  # A training loop evaluates the same names at every epoch.
def _parse_xd_classes(name: str) -> tuple[str, ...]:
    """XD-Violence encodes a video's classes in its name."""
    match = XD_NAME.fullmatch(get_stem(name))
    codes = match[1].upper().split("-") if match else []
    return tuple(f"{code} {description}" for code, description in XD_CLASSES.items() if code in codes)
