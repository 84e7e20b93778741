"""H.264 and HEVC packets in groups that begin at a keyframe, with what their NAL headers show without decoding."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from vadscore.engine.video.container import Container
from vadscore.engine.video.discontinuities import TimedPacket

_MIN_GOP_S = 1.9
"""Closer keyframes share a group, since decoding all of them would cost as much as skipping saves."""
_MAX_GOP_S = 20.0
_MAX_GOP_BYTES = 32 << 20
_START_CODE = re.compile(b"\0\0\x01")


@dataclass(frozen=True)
class _Syntax:
    """The position of the type in a NAL header's first byte, and the relevant types."""

    shift: int
    mask: int
    slice_types: range
    idr_types: tuple[int, ...]
    parameter_set_types: tuple[int, ...]
    length_size_offset: int
    """The byte of an MP4 decoder configuration that gives the size of the length fields."""


SYNTAXES = {
    "h264": _Syntax(0, 31, range(1, 6), (5,), (7, 8), 4),
    "hevc": _Syntax(1, 63, range(32), (19, 20), (32, 33, 34), 21),
}


@dataclass(eq=False)
class Gop:
    """Packets in decoding order: one group of pictures, or several short ones."""

    packets: list[TimedPacket] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)
    """Bytes of each packet's slices, without the filler data of a constant bit rate."""
    is_random_access: bool = False
    """Whether a decoder that has seen only the file's header can start here."""
    is_idr: bool = False
    is_regular: bool = True
    """Whether each packet is one complete frame, and none holds data that later groups need."""
    discarded_indices: set[int] = field(default_factory=set)
    """The packets that an edit list hides."""
    leading_count: int = 0
    """The packets after the first that are displayed before it and refer to the previous group, as in an open GOP."""
    times: list[float] = field(default_factory=list)
    """Each packet's timestamp. Empty unless all have one."""
    presentation_order: list[int] = field(default_factory=list)
    """Packet indices, sorted by timestamp."""
    ranks: list[int] = field(default_factory=list)
    """The inverse permutation of `presentation_order`."""
    is_reordered: bool = False

    @property
    def is_closed(self) -> bool:
        """Whether no frame refers to an earlier group."""
        return self.is_random_access and self.is_idr and self.presentation_order[0] == 0


def iterate_gops(container: Container) -> Iterator[Gop]:
    context = container.stream.cctx
    syntax = SYNTAXES[context.name]
    header = context.extradata or b""
    has_lengths = header[:1] == b"\1" and len(header) > syntax.length_size_offset
    length_size = (header[syntax.length_size_offset] & 3) + 1 if has_lengths else 0
    may_reorder = context.reorder_depth > 0 or context.pix_fmt is None  # No pixel format means no frame was probed.
    min_count = _MIN_GOP_S * container.fps
    max_count = _MAX_GOP_S * container.fps
    gop = Gop()
    byte_count = 0
    is_header_current = True
    for timed in container.iter_packets():
        packet = timed.packet
        data = memoryview(packet)
        size = len(data)
        is_keyframe = packet.is_keyframe
        is_single_slice = (
            size > length_size > 0
            and data[length_size] >> syntax.shift & syntax.mask in syntax.slice_types
            and int.from_bytes(data[:length_size]) == size - length_size
        )
        units = []
        if is_keyframe or not is_single_slice:
            units = [(unit[0] >> syntax.shift & syntax.mask, unit) for unit in _split_nal_units(data, length_size)]
            size = sum(len(unit) for unit_type, unit in units if unit_type in syntax.slice_types)
        if count := len(gop.packets):
            # A close keyframe of another size may show another scene, so it begins a group after all.
            begins_gop = is_keyframe and (
                count >= min_count or not gop.is_random_access or abs(size - gop.sizes[0]) > gop.sizes[0] / 10
            )
            if begins_gop or count > max_count or byte_count > _MAX_GOP_BYTES:
                gop.is_regular &= begins_gop
                yield _complete_gop(gop, may_reorder)
                gop = Gop()
                byte_count = 0
        if packet.has_sidedata("new_extradata"):
            is_header_current = gop.is_regular = False
        has_all_sets = False
        if parameter_sets := [entry for entry in units if entry[0] in syntax.parameter_set_types]:
            is_header_current &= all(bytes(unit).rstrip(b"\0") in header for _, unit in parameter_sets)
            has_all_sets = {unit_type for unit_type, _ in parameter_sets} == set(syntax.parameter_set_types)
            gop.is_regular &= is_header_current or has_all_sets
        if not gop.packets:
            gop.is_random_access = is_keyframe and (is_header_current or has_all_sets)
            gop.is_idr = any(unit_type in syntax.idr_types for unit_type, _ in units)
        if packet.is_discard:
            gop.discarded_indices.add(len(gop.packets))
        if not size or timed.after_gap or packet.is_corrupt or gop.discarded_indices:
            gop.is_regular = False
        gop.packets.append(timed)
        gop.sizes.append(size)
        byte_count += len(data)
    if gop.packets:
        gop.is_regular &= not container.early_end_reason
        yield _complete_gop(gop, may_reorder)


def _complete_gop(gop: Gop, may_reorder: bool) -> Gop:
    times = [timed.time for timed in gop.packets if timed.time is not None]
    decoding_order = list(range(len(gop.packets)))
    gop.times = times if len(times) == len(gop.packets) else []
    gop.presentation_order = sorted(decoding_order, key=times.__getitem__) if gop.times else decoding_order
    gop.ranks = sorted(decoding_order, key=gop.presentation_order.__getitem__)
    gop.is_reordered = gop.presentation_order != decoding_order
    if may_reorder and not gop.is_idr:
        gop.is_random_access &= gop.is_reordered  # Only timestamps in presentation order identify leading frames.
        gop.leading_count = gop.ranks[0]
    return gop


def _split_nal_units(data: memoryview, length_size: int) -> list[memoryview]:
    """Units follow a length of `length_size` bytes, or a start code if that is 0. A malformed packet has none."""
    if not length_size:
        starts = [match.end() for match in _START_CODE.finditer(data)]
        ends = [*(start - 3 for start in starts[1:]), len(data)]
        return [data[start:end] for start, end in zip(starts, ends, strict=False) if start < end]
    units = []
    end = 0
    while end < len(data):
        start = end + length_size
        end = start + int.from_bytes(data[end:start])
        if not start < end <= len(data):
            return []
        units.append(data[start:end])
    return units
