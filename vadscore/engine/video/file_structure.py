"""Detects truncation from a container's own length fields.

Frame counts and durations cannot show it, because complete files overstate them and contain pauses.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

FRAMING_BYTES = 256
"""An upper bound on a container's overhead between two packets."""
TS_PACKET_SIZES = (188, 192, 204)
TS_SYNC_BYTE = 0x47

_TS_TAIL_BYTES = 64 << 10
_MATROSKA_SIGNATURE = b"\x1a\x45\xdf\xa3"
_HXVS_SIGNATURES = (b"HXVS", b"HXVT")
_STREAM_SIGNATURES = (*_HXVS_SIGNATURES, b"DHAV", b"FLV\x01", b"\0\0\x01\xba", b"\0\0\0\x01", b"\x47\x40")
_IMAGE_BRANDS = (b"heic", b"heix", b"mif1", b"avif")
_SEGMENT_ID = 0x18538067
_MEDIA_ELEMENT_IDS = (_SEGMENT_ID, 0x1F43B675, 0xA0, 0xA3)  # Segment, Cluster, BlockGroup, SimpleBlock


def is_truncated(path: Path, demuxer: str) -> bool:
    """Return whether the file is shorter than its length fields declare."""
    if demuxer not in _END_FINDERS:
        return False
    with suppress(OSError), path.open("rb") as file:  # A recorder may delete a file while it is being read.
        size = os.fstat(file.fileno()).st_size
        return _END_FINDERS[demuxer](file, size) > size
    return False


def lacks_header(path: Path) -> bool:
    """Return whether a file that FFmpeg cannot open has a video signature, but ends before its header is complete."""
    with suppress(OSError), path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        start = file.read(12)
        if start[4:8] == b"ftyp" and start[8:12] not in _IMAGE_BRANDS:
            return b"moov" not in dict(_iter_mp4_boxes(file, size)) or _find_mp4_end(file, size) > size
        if start[4:8] in (b"styp", b"sidx", b"moof"):
            return _find_mp4_end(file, size) not in range(1, size + 1)
        file.seek(0)
        if start.startswith(_MATROSKA_SIGNATURE):
            return size < FRAMING_BYTES or _find_matroska_end(file, size) > size
        if start[8:] == b"AVI ":
            return _find_avi_end(file, size) > size
        return start.startswith(_STREAM_SIGNATURES) and size < FRAMING_BYTES * 4
    return False


def read_mp4_box_types(path: Path) -> set[bytes]:
    """Return the types of the file's top-level boxes."""
    with path.open("rb") as file:
        return {box_type for box_type, _ in _iter_mp4_boxes(file, os.fstat(file.fileno()).st_size)}


def ends_with_complete_pes(path: Path, pid: int) -> bool:
    """Return whether the last MPEG-TS packet of stream `pid` is stuffed, which shows that it ends a PES packet."""
    with suppress(OSError), path.open("rb") as file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - _TS_TAIL_BYTES))
        tail = file.read(_TS_TAIL_BYTES)
        for offset in range(len(tail) - 188, -1, -188):
            sync, pid_high, pid_low, flags, adaptation_length, adaptation_flags = tail[offset : offset + 6]
            if sync != TS_SYNC_BYTE:
                break
            if (pid_high & 31) << 8 | pid_low == pid and flags & 16:
                # An adaptation field without flags carries nothing, so it is there only to fill the packet.
                return bool(flags & 32) and not (adaptation_length and adaptation_flags)
    return False


def find_hxvs_index(path: Path) -> int | None:
    """Return the offset at which the frames of an HXVS or HXVT file end. None for other formats."""
    with path.open("rb", buffering=0) as file:
        if file.read(4) not in _HXVS_SIGNATURES:
            return None
        size = os.fstat(file.fileno()).st_size
        file.seek(end := _find_hxvs_end(file, size))
        return end if file.read(4) == b"HXFI" else size


def _find_hxvs_end(file: BinaryIO, size: int) -> int:
    end = 16
    while end < size:
        file.seek(end)
        header = file.read(8)
        if not (b"HXVF".startswith(header[:4]) or b"HXAF".startswith(header[:4])):
            break
        end += 16 + int.from_bytes(header[4:], "little")
    return end


def _find_ts_end(file: BinaryIO, size: int) -> int:
    file.seek(max(0, size - 1024))
    tail = file.read()
    for stride in TS_PACKET_SIZES:
        last_sync_offset = -188 if stride == 192 else -stride
        if set(tail[last_sync_offset::-stride]) == {TS_SYNC_BYTE}:
            return size
    return size + 1


def _find_mp4_end(file: BinaryIO, size: int) -> int:
    # Other types are ignored, because cameras append proprietary data that only resembles a box.
    # A fragment header (moof) is incomplete without the mdat box that follows it.
    boxes = _iter_mp4_boxes(file, size)
    ends = (end + 8 * (box_type == b"moof") for box_type, end in boxes if box_type in (b"mdat", b"moof", b"moov"))
    return max(ends, default=0)


def _iter_mp4_boxes(file: BinaryIO, size: int) -> Iterator[tuple[bytes, int]]:
    """Yield the type and end offset of each top-level box."""
    end = 0
    while end + 8 <= size:
        file.seek(end)
        header = file.read(16)
        length = int.from_bytes(header[:4])
        if length == 1:
            length = int.from_bytes(header[8:])
        if length < 8:  # 0 means that the box extends to the end of the file.
            yield header[4:8], size
            break
        end += length
        yield header[4:8], end


def _find_avi_end(file: BinaryIO, size: int) -> int:
    end = 0
    while (header := file.read(8))[:4] == b"RIFF" and header[4:] != b"\xff" * 4:
        end += 8 + int.from_bytes(header[4:], "little")
        file.seek(end)
    return end - 8  # Some muxers include the chunk header in the length.


def _find_matroska_end(file: BinaryIO, size: int) -> int:
    while file.tell() < size:
        element_id, _ = _read_ebml_number(file)
        length, width = _read_ebml_number(file)
        if not element_id or not length:
            break
        length -= 1 << 7 * width
        if length == (1 << 7 * width) - 1:
            continue  # The length is unknown, as during recording, so the children are parsed instead.
        end = file.tell() + length
        if element_id == _SEGMENT_ID or end > size:
            return end if element_id in _MEDIA_ELEMENT_IDS else size
        file.seek(end)
    return size


def _read_ebml_number(file: BinaryIO) -> tuple[int, int]:
    """Read a variable-length integer. Returns it with its marker bit, and its width in bytes; (0, 0) if invalid."""
    first_byte = file.read(1)
    if first_byte in (b"", b"\0"):
        return 0, 0
    width = 9 - first_byte[0].bit_length()
    other_bytes = file.read(width - 1)
    return (int.from_bytes(first_byte + other_bytes), width) if len(other_bytes) == width - 1 else (0, 0)


_END_FINDERS = {
    "mov": _find_mp4_end,
    "avi": _find_avi_end,
    "matroska": _find_matroska_end,
    "mpegts": _find_ts_end,
    "hxvs": _find_hxvs_end,
}
