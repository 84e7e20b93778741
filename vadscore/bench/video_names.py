"""Matching video names that differ in their directories, extension or letter case."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

from vadscore.errors import InputError
from vadscore.messages import format_list

# Only known extensions are stripped, since names contain dots: Spectre.2015__#01-08-58_01-09-20_label_B1-B2-0.
_EXTENSION_PATTERN = re.compile(
    r"\.(mp4|m4v|avi|mkv|mov|webm|mpe?g|m2?ts|ts|flv|wmv|asf|ogv|3gp|mxf|dav|gif|y4m|h26[45]|26[45]|hevc|npy|json)$",
    re.IGNORECASE,
)
XD_NAME = re.compile(r".*_label_(A|[BG0][BG0-9-]*)", re.IGNORECASE)
UCF_NAME = re.compile(r"([A-Z_]+)\d+_x264", re.IGNORECASE)
UBNORMAL_NAME = re.compile(r"(ab)?normal_scene_\d+_scenario_?\d+\w*", re.IGNORECASE)
XD_NORMAL = re.compile(r".*_label_A", re.IGNORECASE)
UBNORMAL_NORMAL = re.compile(r"normal_scene_\d\w+", re.IGNORECASE)
MSAD_NORMAL = re.compile(r"MSAD_normal_\w+", re.IGNORECASE)
NORMAL_NAME = re.compile(
    rf"{XD_NORMAL.pattern}|{UBNORMAL_NORMAL.pattern}|{MSAD_NORMAL.pattern}|Normal_Videos_?\d+_x264", re.IGNORECASE
)
"""The name of a normal video in any benchmark. It does not show that a video belongs to a given set of labels."""
NUMBERED_NAME = re.compile(r"(?:test)?(\d{1,9})", re.IGNORECASE)
"""How UCSD and Avenue name their test videos."""
ALL_VIDEOS = "all videos"
"""The video name of an array that has none."""
CROP_SUFFIX = re.compile(r"__\d$")
_FEATURE_SUFFIX = re.compile(
    r"(__\d|[_-](i3d|c3d|r3d|x3d|rgb|flow|clip|swin|videomae|vggish|res|(5|10|ten)crop|feats?|features?|scores?|preds?)){1,4}$",
    re.IGNORECASE,
)
_MAX_DIRECTORY_DEPTH = 16


def split_video_name(name: str) -> tuple[str, ...]:
    """Return the innermost directories of `name`, followed by its stem."""
    parts = re.split(r"[/\\]", _EXTENSION_PATTERN.sub("", unicodedata.normalize("NFC", name.strip())))
    return tuple(part for part in parts if part not in ("", "."))[-_MAX_DIRECTORY_DEPTH - 1 :] or (name,)


def get_stem(name: str) -> str:
    """Return `name` without its directories and extension."""
    return split_video_name(name)[-1]


def strip_feature_suffix(name: str) -> str:
    """Return the video name of a feature file, such as `Abuse028_x264_i3d` or `Abuse028_x264__5`."""
    return _FEATURE_SUFFIX.sub("", name) or name


def _casefold_parts(parts: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(part.casefold() for part in parts)


class NameIndex:
    """Two names match if one is a path suffix of the other. `cam1/door` matches `door`, but not `cam2/door`."""

    def __init__(self, names: Iterable[str]) -> None:
        self._exact_names = set()
        self._names_by_parts: dict[tuple[str, ...], list[str]] = defaultdict(list)
        self._names_by_suffix: dict[tuple[str, ...], list[str]] = defaultdict(list)
        for name in names:
            self._exact_names.add(name)
            parts = _casefold_parts(split_video_name(name))
            self._names_by_parts[parts].append(name)
            for start in range(1, len(parts)):
                self._names_by_suffix[parts[start:]].append(name)

    def find(self, name: str) -> str | None:
        """Return the indexed name that matches `name`, or None. Raise `InputError` if several match."""
        if name in self._exact_names:
            return name
        cased_parts = split_video_name(name)
        parts = _casefold_parts(cased_parts)
        suffix_matches = filter(None, (self._names_by_parts.get(parts[start:]) for start in range(1, len(parts))))
        matches = self._names_by_parts.get(parts) or self._names_by_suffix.get(parts) or next(suffix_matches, [])
        if len(matches) > 1:
            case_matches = [match for match in matches if get_stem(match) == cased_parts[-1]]
            if len(case_matches) != 1:
                raise InputError(f"the video name {name!r} matches any of {format_list(matches)}; use the full name")
            matches = case_matches
        return matches[0] if matches else None


def reject_duplicate_spellings(unmatched: Iterable[str], matched: Iterable[str]) -> None:
    """Raise if an `unmatched` name is another spelling of a `matched` one, since it may hold part of that video."""
    unmatched_by_parts = {_casefold_parts(split_video_name(name)): name for name in unmatched}
    for name in matched if unmatched_by_parts else ():
        if duplicate := unmatched_by_parts.get(_casefold_parts(split_video_name(name))):
            raise InputError(f"{name!r} and {duplicate!r} look like one video; use one spelling")
