"""Label formats that are one text file. A format is a function and a row of `FORMATS`."""

import json
import re
from collections.abc import Callable
from functools import partial
from itertools import islice

from vadscore.bench.formats.boxes import CORNERS, find_box_columns, parse_box_table
from vadscore.bench.formats.label_arrays import parse_label_mapping, parse_tracks
from vadscore.bench.formats.label_entries import CLIP, LabelEntry, ParsedLabels, create_clip_entry
from vadscore.bench.formats.score_tables import LABEL_COLUMNS, read_label_column
from vadscore.bench.formats.table_columns import parse_csv_columns
from vadscore.bench.formats.text_input import (
    MAX_TITLE_LINES,
    find_header,
    find_nearest_header,
    has_time_column,
    iterate_normalized_lines,
    iterate_table_rows,
)
from vadscore.bench.video_names import MSAD_NORMAL, UBNORMAL_NAME, UCF_NAME, XD_NAME, XD_NORMAL, get_stem
from vadscore.errors import InputError

_NORMAL_PATTERN = re.compile(r"\+?0([.,]0+)?(e\+?0+)?|false|no|normal", re.IGNORECASE)
_ANOMALOUS_PATTERN = re.compile(r"\+?1([.,]0+)?(e\+?0+)?|true|yes|anomaly|anomalous|abnormal", re.IGNORECASE)
_CLASS_PATTERN = re.compile(r"(?!(nan|n/?a|null|none)$)[^\W\d]", re.IGNORECASE)
_FLAG_COLUMNS = ("label", "anomaly", "anomalous")

_INTERVAL_COLUMNS = ("video", "start", "end")
_VIDEO_COLUMNS = ("video", "intervals")
_MSAD_COLUMNS = ("name", "starting frame of anomaly", "ending frame of anomaly")
_HEADERS = {
    "a row for each interval": _INTERVAL_COLUMNS,
    "a row for each video": _VIDEO_COLUMNS,
    "MSAD's table": _MSAD_COLUMNS,
    "a label for each clip": ("video", "label"),
    "a row for each region": ("video", "track", "frame", *CORNERS),
}

_CLASS_LINE = re.compile(r"(?P<name>\S+) (?:(?P<frames>\d+) )?(?P<class>[^\W\d]\S*)(?P<bounds>(?: -?\d+){2,})")
_XD_LINE = re.compile(r"(?P<name>(?=\S*_label_)\S+)(?: [^\W\d]\S*)*(?P<bounds>(?: -?\d+){2,})", re.IGNORECASE)
_LENGTH_LINE = re.compile(r"(?P<name>\S+) (?P<bounds>\d+ \d+)(?: -?\d+)+")
_UCSD_LINE = re.compile(r"TestVideoFile\{(end ?\+ ?1|\d+)\}\.gt_frame ?= ?\[?([\d: ]*)\]?", re.IGNORECASE)
_XD_FORMAT = "XD-Violence's lines"
_CLASS_FORMAT = "UCF-Crime's and LAVAD's lines"
_EXPECTED_LINES = {_XD_FORMAT: "a name, then pairs of frames", _CLASS_FORMAT: "a name, a class, then pairs of frames"}


def parse_labels(content: bytes) -> ParsedLabels:
    parsed = next(filter(None, (parse_format(content) for parse_format in FORMATS)), None)
    if parsed is None:
        raise _create_unknown_format_error(content)
    return parsed


def parse_lengths(content: bytes) -> list[LabelEntry]:
    """Parse a table of `video,frames`, or LAVAD's `test.txt`: a name, the first frame, the last frame and classes."""
    if header := find_header(content, ("video", "frames")):
        if not (rows := list(iterate_table_rows(content, header))):
            raise InputError("the table has a header but no rows")
        return [LabelEntry(location, row["video"], [], frame_count=row["frames"]) for location, row in rows]
    lines = list(iterate_normalized_lines(content))
    first = next((index for index, (_, line) in enumerate(lines[:MAX_TITLE_LINES]) if _LENGTH_LINE.fullmatch(line)), -1)
    if first < 0 or any(_is_data_line(line) for _, line in lines[:first]):
        return []
    entries = []
    for line_number, line in lines[first:]:
        if not (match := _LENGTH_LINE.fullmatch(line)):
            expected = "a name, the first frame, the last frame and a class"
            raise _create_mismatch_error("LAVAD's test.txt", line_number, expected, line)
        first_frame, last_frame = map(int, match["bounds"].split())
        name = _normalize_benchmark_name(match["name"])
        entries.append(LabelEntry(f"line {line_number}", name, [], frame_count=str(last_frame - first_frame + 1)))
    return entries


def _parse_interval_table(content: bytes) -> ParsedLabels | None:
    if not (header := find_header(content, _INTERVAL_COLUMNS)):
        return None
    if "score" in header.columns:
        raise InputError("the table has a column of scores, so it is not a label file")
    entries = []
    for location, row in iterate_table_rows(content, header):
        bounds = [row["start"], row["end"]] if row["start"] or row["end"] else []
        # A file that also lists normal intervals, flagged in a column, must not be read as listing anomalies only.
        is_normal = any(_parse_anomaly_flag(row.get(column, "")) is False for column in _FLAG_COLUMNS)
        class_name = "normal" if is_normal else row.get("class", "")
        reviewed_bounds = _split_bounds(row.get("reviewed", ""))
        entries.append(LabelEntry(location, row["video"], bounds, class_name, reviewed_bounds=reviewed_bounds))
    return ParsedLabels("CSV", "half-open", entries)


def _parse_video_table(content: bytes) -> ParsedLabels | None:
    """Parse one row per video, with intervals as `150-420;680-1267`. UCF-Crime's videos keep its convention."""
    if not (header := find_header(content, _VIDEO_COLUMNS)):
        return None
    entries = [
        LabelEntry(location, row["video"], _split_bounds(row["intervals"]), row.get("class", ""), row.get("frames", ""))
        for location, row in iterate_table_rows(content, header)
    ]
    normal_flags = [_parse_anomaly_flag(entry.class_name) is False for entry in entries]
    if not any(entry.bounds for entry in entries) and set(normal_flags) == {True, False}:
        # No video has an interval, so a class other than normal applies to the whole clip.
        clip_entries = [
            create_clip_entry(
                entry.location,
                entry.name,
                bool(entry.class_name) and not is_normal,
                entry.class_name,
                entry.frame_count,
            )
            for entry, is_normal in zip(entries, normal_flags, strict=True)
        ]
        return ParsedLabels("table of clips", CLIP, clip_entries)
    if _has_matching_name(entries, UCF_NAME):
        return ParsedLabels("table of UCF-Crime videos", "one-based", entries)
    return ParsedLabels("table of videos", "half-open", entries)


def _parse_msad_table(content: bytes) -> ParsedLabels | None:
    """Parse MSAD's `anomaly_annotation.csv`. A video's class is its name without the number."""
    if not (header := find_header(content, _MSAD_COLUMNS)):
        return None
    entries = []
    for location, row in iterate_table_rows(content, header):
        name, *bounds = (row[column] for column in _MSAD_COLUMNS)
        class_name = re.sub(r"_\d+$", "", get_stem(name))
        entries.append(
            LabelEntry(location, name, bounds if any(bounds) else [], class_name, row.get("total frames", ""))
        )
    return ParsedLabels("MSAD", "one-based", entries, None if _has_matching_name(entries, MSAD_NORMAL) else MSAD_NORMAL)


def _parse_frame_table(content: bytes) -> ParsedLabels | None:
    """Parse one row per frame with its label, or one row per region with its track."""
    if not (header := find_header(content, ("video", "frame"))):
        return None
    read_columns = partial(parse_csv_columns, content, header)
    has_labels = find_header(content, LABEL_COLUMNS) == header
    if (not has_labels or {"track", "track_id"} & set(header.columns)) and (
        box_columns := find_box_columns(header.names, "track")
    ):
        return parse_tracks(parse_box_table(read_columns(box_columns), "track"))
    return parse_label_mapping(read_label_column(header.names, read_columns)) if has_labels else None


def _parse_clip_table(content: bytes) -> ParsedLabels | None:
    """Parse one label or class per video. A table with a time column is another format."""
    candidates = ((column, find_header(content, ("video", column))) for column in (*_FLAG_COLUMNS, "class"))
    column, header = next(((column, header) for column, header in candidates if header), ("", None))
    if not header or has_time_column(header.columns):
        return None
    rows = list(iterate_table_rows(content, header))
    # Among zeros and ones, a word such as NaN is an error and not a class name.
    is_numeric = column != "class" and any(re.match(r"\d|true$|false$", row[column].casefold()) for _, row in rows)
    entries = []
    for location, row in rows:
        flag = _parse_anomaly_flag(row[column])
        if flag is None and (is_numeric or not _CLASS_PATTERN.match(row[column])):
            raise InputError(f"{location}: expected 0 or 1, Normal, or an anomaly's class, got {row[column][:40]!r}")
        class_name = row[column] if flag is None else "" if column == "class" else row.get("class", "")
        entries.append(create_clip_entry(location, row["video"], flag is not False, class_name, row.get("frames", "")))
    return ParsedLabels("table of clips", CLIP, entries)


def _parse_json(content: bytes) -> ParsedLabels | None:
    """Parse VERA's list of videos, or an object with each video's mask, pairs of frames, or label."""
    if not re.match(rb'(\xef\xbb\xbf)?\s*(\[\s*\{|\{\s*")', content):
        return None
    if isinstance(document := json.loads(content), dict):
        return parse_label_mapping(document)
    entries = []
    for number, item in enumerate(document, 1):
        match item:
            case {"video": str(name), "temporal_label": list(bounds)}:
                class_name = match[1] if (match := UCF_NAME.fullmatch(get_stem(name))) else ""
                name = _normalize_benchmark_name(name)
                frame_count = str(item.get("length", ""))
                entries.append(LabelEntry(f"entry {number}", name, list(map(str, bounds)), class_name, frame_count))
            case _:
                raise InputError(f'entry {number}: expected "video" and a list "temporal_label"')
    is_xd = all(XD_NAME.fullmatch(entry.name) for entry in entries)
    return ParsedLabels("VERA's JSON", "half-open" if is_xd else "one-based", entries)


def _parse_ucsd_script(content: bytes) -> ParsedLabels | None:
    """Parse `UCSDped1.m` or `UCSDped2.m`: one line of MATLAB ranges per test video, in order."""
    if b"gt_frame" not in content.lower():
        return None
    entries: list[LabelEntry] = []
    for line_number, line in iterate_normalized_lines(content):
        statement = line.partition("%")[0].strip()
        if not statement or not (entries or "gt_frame" in statement.lower()):
            continue
        match = _UCSD_LINE.fullmatch(statement)
        ranges = [text.split(":") for text in re.sub(" ?: ?", ":", match[2]).split()] if match else []
        if not match or any(len(numbers) > 2 for numbers in ranges):
            expected = "TestVideoFile{end+1}.gt_frame = [5:90, 140:200];"
            raise _create_mismatch_error("UCSD's script", line_number, expected, statement)
        video_number = int(match[1]) if match[1].isdecimal() else len(entries) + 1
        bounds = [numbers[index] for numbers in ranges for index in (0, -1)]
        entries.append(LabelEntry(f"line {line_number}", f"Test{video_number:03}", bounds))
    return ParsedLabels("UCSD", "one-based", entries, matches_by_number=True)


def _parse_xd_text(content: bytes) -> ParsedLabels | None:
    """Parse the official file or UR-DMU's, which list anomalous videos only, or LAVAD's, which lists all."""
    if not (entries := _parse_text_entries(content, _XD_FORMAT, _XD_LINE, XD_NAME)):
        return None
    return ParsedLabels(
        "XD-Violence", "half-open", entries, None if _has_matching_name(entries, XD_NORMAL) else XD_NORMAL
    )


def _parse_class_text(content: bytes) -> ParsedLabels | None:
    """Parse UCF-Crime's file, or another benchmark's in its layout. The video names determine the convention."""
    if not (entries := _parse_text_entries(content, _CLASS_FORMAT, _CLASS_LINE, UCF_NAME)):
        return None
    if _has_matching_name(entries, UBNORMAL_NAME):
        return ParsedLabels("UBnormal", "inclusive", entries)
    if _has_matching_name(entries, MSAD_NORMAL):
        return ParsedLabels("MSAD", "one-based", entries)
    if _has_matching_name(entries, UCF_NAME) or all(len(entry.bounds) >= 4 for entry in entries):
        return ParsedLabels("UCF-Crime", "one-based", entries)
    return ParsedLabels("LAVAD's layout", "inclusive", entries)


FORMATS: tuple[Callable[[bytes], ParsedLabels | None], ...] = (
    _parse_interval_table,
    _parse_video_table,
    _parse_msad_table,
    _parse_frame_table,
    _parse_clip_table,
    _parse_json,
    _parse_ucsd_script,
    _parse_xd_text,
    _parse_class_text,
)


def _split_bounds(text: str) -> list[str]:
    """Split `150-420;680-1267` into its numbers."""
    return [number.strip() for number in re.split("[-;]", text)] if text else []


def _parse_anomaly_flag(text: str) -> bool | None:
    """Return True for anomalous, False for normal, and None for any other text."""
    return True if _ANOMALOUS_PATTERN.fullmatch(text) else False if _NORMAL_PATTERN.fullmatch(text) else None


def _is_data_line(line: str) -> bool:
    """A line that ends in two numbers must not be skipped as a title."""
    return bool(re.search(r" -?\d[\d.]* -?\d[\d.]*$", line[-200:]))


def _parse_text_entries(
    content: bytes, format_name: str, line_pattern: re.Pattern[str], name_pattern: re.Pattern[str]
) -> list[LabelEntry]:
    """Parse the lines that match `line_pattern`, below any title. Return no entries for a file in another format.

    A line whose first field matches `name_pattern` is never a title.
    """
    entries: list[LabelEntry] = []
    for line_number, line in iterate_normalized_lines(content):
        if match := line_pattern.fullmatch(line):
            fields = {"class": "", "frames": ""} | match.groupdict("")
            name = _normalize_benchmark_name(fields["name"])
            bounds = fields["bounds"].split()
            entries.append(LabelEntry(f"line {line_number}", name, bounds, fields["class"], fields["frames"]))
        elif entries or name_pattern.fullmatch(get_stem(line.split()[0])):
            raise _create_mismatch_error(format_name, line_number, _EXPECTED_LINES[format_name], line)
        elif line_number > MAX_TITLE_LINES or _is_data_line(line):
            break
    return entries


def _create_mismatch_error(format_name: str, line_number: int, expected: str, actual: str) -> InputError:
    return InputError(
        f"the file matches no format. The nearest is {format_name}, which fails at line {line_number}: "
        f"expected {expected}, got {actual[:80]!r}"
    )


def _create_unknown_format_error(content: bytes) -> InputError:
    lines = list(islice(iterate_normalized_lines(content), MAX_TITLE_LINES))
    if nearest := find_nearest_header(content, _HEADERS):
        format_name, header = nearest
        expected = f"the header {','.join(_HEADERS[format_name])}"
        return _create_mismatch_error(format_name, header.line_number, expected, ",".join(header.names))
    line_number, line = next((pair for pair in lines if _is_data_line(pair[1])), lines[0] if lines else (1, ""))
    field_count = len(line.split())
    if _LENGTH_LINE.fullmatch(line) and field_count == 4:
        return InputError(f"line {line_number} is as in LAVAD's test.txt, which has no labels; give it as --lengths")
    if re.fullmatch(r"([-+\d.e]+ ){5}[-+\d.e]+", line):
        return InputError(f"line {line_number} is as in one video's tracks file; give its directory as --labels")
    if field_count > 3:
        return _create_mismatch_error(_CLASS_FORMAT, line_number, _EXPECTED_LINES[_CLASS_FORMAT], line)
    return _create_mismatch_error(next(iter(_HEADERS)), line_number, f"the header {','.join(_INTERVAL_COLUMNS)}", line)


def _has_matching_name(entries: list[LabelEntry], name_pattern: re.Pattern[str]) -> bool:
    return any(name_pattern.fullmatch(get_stem(entry.name)) for entry in entries)


def _normalize_benchmark_name(name: str) -> str:
    """Strip the directories of a benchmark's video: its stems are unique, and each paper uses other directories."""
    stem = get_stem(name)
    return stem if any(pattern.fullmatch(stem) for pattern in (UCF_NAME, XD_NAME, UBNORMAL_NAME)) else name
