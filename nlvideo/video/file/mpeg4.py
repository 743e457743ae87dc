"""Display order for MPEG-4 part 2 (DivX, Xvid), from its picture headers.

AVI stores no display times, and may pack a P- and a B-frame into one packet with a placeholder to
follow. Splitting packets into pictures makes such files as cheap to index and seek as any other.
"""

import re
from itertools import pairwise
from typing import NamedTuple

from nlvideo.video.file.bitstream import Bits, Unproven
from nlvideo.video.file.index import Order

_PICTURE, _GROUP = b"\0\0\1\xb6", b"\0\0\1\xb3"
_LAYER = re.compile(rb"\x00\x00\x01[\x20-\x2f](.{4,24})", re.DOTALL)
_I, _P, _B = 0, 1, 2
_UNCODED_BYTES = 8  # the longest picture that only says "nothing changed"
_CODED_BYTES = 10  # the shortest that cannot be one
_MIN_PIXELS = 64 * 16 * 16  # a coded P-frame spends a bit per macroblock, so from here it is longer


class Picture(NamedTuple):
    packet: int
    offset: int
    size: int
    kind: int
    preamble: bytes  # the stream's and the group's headers, where they are repeated
    header: bytes


def split(packet: int, data: bytes) -> list[Picture]:
    first = data.find(_PICTURE) + 4
    if not 4 <= first < len(data):
        return []
    second = data.find(_PICTURE, first, -1)
    size = len(data) if second < 0 else second
    pictures = [
        Picture(packet, 0, size, data[first] >> 6, data[: first - 4], data[first : first + 8])
    ]
    if second >= 0:
        header = data[second + 4 : second + 12]
        pictures.append(Picture(packet, second, len(data) - second, header[0] >> 6, b"", header))
    return pictures


def prove(
    extradata: bytes, packets: list[list[Picture]], pixels: int
) -> tuple[list[Picture], Order]:
    """The pictures that a plain decode shows, in file order, and their order by those numbers."""
    coded = _coded_pictures(packets, pixels)
    for preamble in {picture.preamble.partition(_GROUP)[0] for picture in coded}:
        if not extradata.startswith(preamble):
            raise Unproven
    shown = _display_order(coded)
    if any(picture.kind == _B for picture in coded):
        # The decoder drops B-frames whose times do not fit, as they do not where a file was joined.
        ticks = _ticks(extradata, coded)
        steps = [ticks[after] - ticks[before] for before, after in pairwise(shown)]
        if min(steps) <= 0 or max(steps) > 3 * min(steps):
            raise Unproven
    keys = [number for number, picture in enumerate(coded) if picture.kind == _I]
    return coded, Order(shown, keys, skippable=True)


def _coded_pictures(packets: list[list[Picture]], pixels: int) -> list[Picture]:
    coded: list[Picture] = []
    waiting: Picture | None = None
    unchanged = False
    for pictures in packets:
        real = []
        for picture in pictures:
            if picture.size >= _CODED_BYTES:
                real.append(picture)
            elif picture.kind != _P or picture.size > _UNCODED_BYTES or pixels < _MIN_PIXELS:
                raise Unproven
        if waiting:  # the decoder shows one picture per packet, and holds the next back
            if not pictures or len(real) > 1 or (real and real[0].kind != _B):
                raise Unproven
            coded.append(waiting)
            waiting = real[0] if real else None
        elif real:
            coded.append(real[0])
            waiting = real[1] if len(real) > 1 else None
        elif pictures:
            unchanged = True
            if pictures is packets[-1]:  # the decoder then shows the last frame twice
                raise Unproven
    kinds = [picture.kind for picture in coded]
    if kinds[:1] != [_I] or kinds[1:2] == [_B] or (unchanged and _B in kinds):
        raise Unproven
    return coded


def _display_order(coded: list[Picture]) -> list[int]:
    """A B-frame is shown at once; any other frame waits for the B-frames that follow it."""
    order, held = [], 0
    for number, picture in enumerate(coded[1:], start=1):
        if picture.kind == _B:
            order.append(number)
        else:
            order.append(held)
            held = number
    return [*order, held]


def _ticks(extradata: bytes, coded: list[Picture]) -> list[int]:
    """Each picture's time by its own header. A B-frame counts from the older of its references."""
    per_second = _ticks_per_second(extradata)
    width = max((per_second - 1).bit_length(), 1)
    ticks, second, older_second = [], 0, 0
    for picture in coded:
        if group := picture.preamble.partition(_GROUP)[2]:
            clock = Bits(group)
            second = 3600 * clock.read(5) + 60 * clock.read(6) + clock.read(7) % 64
        bits, passed = Bits(picture.header), 0
        bits.read(2)
        while bits.read(1):
            passed += 1
        if picture.kind != _B:
            older_second, second = second, second + passed
        own_second = older_second + passed if picture.kind == _B else second
        ticks.append(own_second * per_second + bits.read(1 + width) % (1 << width))
    return ticks


def _ticks_per_second(extradata: bytes) -> int:
    if not (layer := _LAYER.search(extradata)):
        raise Unproven
    bits = Bits(layer[1])
    bits.read(9)
    bits.read(7 * bits.read(1))  # the layer's version
    if bits.read(4) == 15:  # an aspect ratio of its own
        bits.read(16)
    if bits.read(1):  # control parameters, the last of which are optional
        bits.read(79 * (bits.read(4) & 1))
    bits.read(3)
    return bits.read(16)
