"""Prove from its headers that an H.264 stream can be entered at each of its keyframes.

It can if every keyframe starts afresh (IDR), no reference picture is missing, each packet is one
whole frame, and the parameter sets never change. Cut and joined files break these rules.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from nlvideo.video.file.bitstream import Bits, Unproven, display_order, payload, units_of, unwrapped
from nlvideo.video.file.index import Order

_SLICE, _IDR, _SEQUENCE_SET, _PICTURE_SET = 1, 5, 7, 8
_HARMLESS = {6, 9, 12}  # notes, delimiters and filler
# Old x264 wrote 4:4:4 and lossless video that decodes only after its first packet has named it.
_BASIC_PROFILES = {66, 77, 88}
_HIGH_PROFILES = {100, 110, 122}
_ANCIENT_X264 = re.compile(rb"x264 - core [1-4]?\d\b")


class _Widths(NamedTuple):
    frame_number: int
    order_count: int  # 0 if frames are shown in the order in which they are stored


def length_size(extradata: bytes) -> int:
    return (extradata[4] & 3) + 1 if extradata[:1] == b"\1" and len(extradata) > 8 else 0


def prove(extradata: bytes, first: bytes, packets: Sequence[list[bytes]]) -> Order:
    if _ANCIENT_X264.search(first, 0, 2000):
        raise Unproven
    widths = _read_sequence_set(extradata)
    places, keys = [], []
    next_number = count = 0
    for packet, units in enumerate(packets):
        header, bits = _first_slice(units, extradata)
        bits.golomb(), bits.golomb()  # the slice's type and its picture set
        number = bits.read(widths.frame_number)
        if header & 31 == _IDR:
            keys.append(packet)
            next_number = count = 0
            bits.golomb()
        if number != next_number or not keys:
            raise Unproven
        if header >> 5:  # other pictures may refer to this one
            next_number = (number + 1) % (1 << widths.frame_number)
        if widths.order_count:
            count = unwrapped(bits.read(widths.order_count), count, widths.order_count)
        places.append((len(keys), count if widths.order_count else packet))
    return Order(display_order(places), keys, skippable=True)


def _first_slice(units: list[bytes], extradata: bytes) -> tuple[int, Bits]:
    """The header byte and the fields of the slice that starts a packet's only picture."""
    starts = []
    for unit in units:
        kind = unit[0] & 31
        if kind in (_SLICE, _IDR):
            if unit[1:2] >= b"\x80":  # it starts at macroblock 0
                starts.append(unit)
        elif kind not in _HARMLESS and (
            kind not in (_SEQUENCE_SET, _PICTURE_SET) or unit.rstrip(b"\0") not in extradata
        ):
            raise Unproven
    if len(starts) != 1:
        raise Unproven
    bits = payload(starts[0][:16], 1)
    bits.read(1)
    return starts[0][0], bits


def _read_sequence_set(extradata: bytes) -> _Widths:
    if length_size(extradata):
        sets = [extradata[8:]] * (extradata[5] & 31)
    else:
        sets = [unit for unit in units_of(extradata, 0) if unit[0] & 31 == _SEQUENCE_SET]
    if len(sets) != 1:
        raise Unproven
    bits = payload(sets[0], 1)
    profile = bits.read(24) >> 16
    bits.golomb()
    if profile in _HIGH_PROFILES:
        bits.golomb(), bits.golomb(), bits.golomb(), bits.read(1)  # the pixel format
        if bits.read(1):
            _skip_scaling_lists(bits)
    elif profile not in _BASIC_PROFILES:
        raise Unproven
    frame_number, counting = bits.golomb() + 4, bits.golomb()
    order_count = bits.golomb() + 4 if counting == 0 else 0
    bits.golomb(), bits.read(1), bits.golomb(), bits.golomb()  # references, gaps and the size
    progressive = bits.read(1)
    if counting == 1 or not progressive or max(frame_number, order_count) > 16:
        raise Unproven
    return _Widths(frame_number, order_count)


def _skip_scaling_lists(bits: Bits) -> None:
    for size in [16] * 6 + [64] * 2:
        scale = 8
        for _ in range(size if bits.read(1) else 0):
            code = bits.golomb()
            scale = (scale + ((code + 1) // 2 if code % 2 else -code // 2)) % 256
            if not scale:
                break
