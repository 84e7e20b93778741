"""Muxers for proprietary camera containers, which FFmpeg can only demux."""

import struct
from datetime import timedelta

import av

from tests.factories.videos import write_clip


def _encode_packets(path, frames, size, codec):
    raw_path = path.with_suffix(".h264" if codec == "libx264" else ".hevc")
    options = {"g": "20", "bf": "0"}
    with av.open(write_clip(raw_path, frames, size, 25, codec=codec, options=options)) as container:
        return [(bytes(packet), packet.is_keyframe) for packet in container.demux(video=0) if packet.size]


def write_dav(path, times, start, size=(48, 64)):
    """Dahua's DHAV. Frames are taken at `times` seconds after the datetime `start`."""
    with path.open("wb") as file:
        for index, (data, is_keyframe) in enumerate(_encode_packets(path, len(times), size, "libx264")):
            milliseconds = round(times[index] * 1000)
            time = start + timedelta(milliseconds=milliseconds)
            date = (
                time.year - 2000 << 26
                | time.month << 22
                | time.day << 17
                | time.hour << 12
                | time.minute << 6
                | time.second
            )
            extension = bytes([0x80, 0, size[1] // 8, size[0] // 8, 0x81, 0, 2, 25])
            length = 24 + len(extension) + len(data) + 8
            fields = (0xFD if is_keyframe else 0xFC, index, length, date, milliseconds % 65536, len(extension))
            file.write(b"DHAV" + struct.pack("<B3xIIIHBx", *fields) + extension + data)
            file.write(b"dhav" + struct.pack("<I", length))
    return path


def write_hxvs(path, frames, size=(48, 64), codec="libx264", index=True, sound=True):
    """HXVS for H.264 or HXVT for HEVC, at 12.5 frames a second, with a record for each NAL unit."""
    with path.open("wb") as file:
        file.write((b"HXVS" if codec == "libx264" else b"HXVT") + struct.pack("<II4x", size[1], size[0]))
        for number, (data, is_keyframe) in enumerate(_encode_packets(path, frames, size, codec)):
            for unit in data.split(b"\0\0\1")[1:]:
                unit = b"\0\0\0\1" + unit.rstrip(b"\0")
                file.write(b"HXVF" + struct.pack("<III", len(unit), 5000 + 80 * number, 1 if is_keyframe else 2) + unit)
            if sound:
                file.write(b"HXAF" + struct.pack("<III", 164, 5000 + 80 * number, 0) + b"\0\1\x50\0" + b"\xd5" * 160)
        if index:
            file.write(b"HXFI" + struct.pack("<IIII", 200_000, 80 * frames, 0, 16) + bytes(199_996))
    return path
