"""Extracts a camera's channel from the text before and after the time in a file name."""

import re
from functools import lru_cache

GENERIC_WORD = (
    r"(?i:rec(?:ord(?:ing)?s?)?|rec[ms][\da-f]{2,3}|vid(?:eo)?|mov(?:ie)?|clip|seg(?:ment)?|part|chunk|file|output|^out"
    r"|capture|export|copy|stream|live|main|sub|extra|hd|sd|[hx]26[45]|hevc|pxl|img|[ndx]vr|ipc|dst|utc|gmt|[ap]m|to"
    r"|motion|detect(?:ion|ed)?|smartdetect[a-z]*|(?:md|hmd)?alarm|alert|event|evt|timer|timing|schedule|manual|normal"
    r"|continuous|person|people|human|vehicle|animal)"
)
"""A pattern for the words that describe a recording, its stream or its trigger, and not its camera."""

# Word boundaries at which, unlike with \b, an underscore is a separator.
_START = r"(?<![^\W_])"
_END = r"(?![^\W_])"

_TRAILING_GENERIC_WORDS = re.compile(rf"(?:(?:^|[\W_]+)(?:{GENERIC_WORD}|(?i:extra|sub|part)\d))*[\W_]*$")
_PREFIX_NOISE = re.compile(
    rf"^(?:{GENERIC_WORD}[\W_]*)?\d{{4,}}(?:[\W_]+|$)"  # video_0282_
    rf"|{_START}0\d{{4,}}(?=[\W_]*$)"  # gate_00012_
    rf"|{_START}(?i:event|clip|seg(?:ment)?|part|chunk)[-_ ]?\d+(?=[\W_]*$)"  # event-123-
    r"|^(?i:[ndx]vr|ipc)_(?=ch\d)"  # NVR_ch1_
)
_DASHCAM_MODES = ("NO", "EV", "PA", "LA")
_DASHCAM_DIRECTION = re.compile(r"[-_]?\d{0,8}[-_]?(?:[NEPMIT]_?)?([ABCFIR])[HL]?")  # counter, mode, lens, quality
_CHANNEL_WORD = re.compile(
    rf"(?i){_START}(?:ch(?:annel)?[-_ ]?\d{{1,3}}|front|rear|back|(?:left|right)(?:_[a-z]+)?){_END}"
)
_ANNOTATION = re.compile(r"\(.*?\)|\[.*?\]")
_NAME_WORD = re.compile(
    rf"{_START}(?![\dA-Fa-f]{{4,}}{_END})"  # not a hexadecimal ID
    rf"(?:[^\W\d_]{{2,}}(?:(?:\d{{1,3}}|[-_ ]\d\d?)(?![-.]\d))?|[G-SU-Z]\d{{3}}){_END}"  # gate, cam2, door_2, G331
)
# After the time, recorders also append the detected object, the quality or the time zone.
_TAG = r"(?i:car|truck|dog|cat|bird|pet|package|face|sound|low|high)|[ECMP][SD]T|[CE]ES?T|[BIJK]ST|AE[SD]T|MSK"
_TRAILING_TAGS = re.compile(rf"(?:(?:^|_)(?:{GENERIC_WORD}|{_TAG})[-_ ]?\d*)+$")


@lru_cache(maxsize=4096)
def parse_prefix(prefix: str) -> str:
    """Return the channel that precedes the time, without counters and generic words. It may be empty."""
    prefix = _TRAILING_GENERIC_WORDS.sub("", _PREFIX_NOISE.sub("", prefix), 1).lstrip(" -_.")
    prefix += ")" * (prefix.count("(") > prefix.count(")"))
    return "" if prefix in _DASHCAM_MODES else prefix


def parse_suffix(suffix: str, has_prefix: bool = False) -> str:
    """Return the channel that follows the time. After a prefix, other words are taken for IDs and annotations."""
    if match := _DASHCAM_DIRECTION.fullmatch(suffix):
        return match[1]
    suffix = _ANNOTATION.sub("", suffix)
    if has_prefix:
        return match[0] if (match := _CHANNEL_WORD.search(suffix)) else ""
    words = "_".join(_NAME_WORD.findall(suffix))
    return _TRAILING_TAGS.sub("", words)


def normalize_name(name: str) -> str:
    """Return `name` without case and separators, for comparing a prefix with a directory."""
    return "".join(filter(str.isalnum, name)).casefold()
