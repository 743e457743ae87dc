"""Display order for MPEG-4 part 2 (DivX, Xvid) from its picture headers.

AVI stores no display times, and may pack a P- and a B-frame into one packet with a placeholder to
follow. Splitting packets into pictures makes such files as cheap to index and seek as any other.
"""

from typing import NamedTuple

_START = b"\x00\x00\x01\xb6"
_I, _P, _B = 0, 1, 2
_UNCODED_BYTES = 8  # the longest picture that only says "nothing changed"
_CODED_BYTES = 10  # the shortest that cannot be one
_MIN_PIXELS = 64 * 16 * 16  # a coded P-frame spends a bit a macroblock, so from here it is longer


class Picture(NamedTuple):
    packet: int
    offset: int
    size: int
    kind: int

    @property
    def is_key(self) -> bool:
        return self.kind == _I


def split(packet: int, data: bytes) -> list[Picture]:
    first = data.find(_START)
    if first < 0 or first + 4 >= len(data):
        return []
    second = data.find(_START, first + 4, -1)
    pictures = [Picture(packet, 0, len(data) if second < 0 else second, data[first + 4] >> 6)]
    if second >= 0:
        pictures.append(Picture(packet, second, len(data) - second, data[second + 4] >> 6))
    return pictures


def coded_pictures(packets: list[list[Picture]], pixels: int) -> list[Picture] | None:
    """The pictures that a full decode shows, in file order; None if headers cannot tell."""
    coded: list[Picture] = []
    waiting: Picture | None = None
    unchanged = False
    for pictures in packets:
        real = []
        for picture in pictures:
            if picture.size >= _CODED_BYTES:
                real.append(picture)
            elif picture.kind != _P or picture.size > _UNCODED_BYTES or pixels < _MIN_PIXELS:
                return None
        if waiting:  # the decoder shows one picture a packet, and holds the next back
            if not pictures or len(real) > 1 or (real and real[0].kind != _B):
                return None
            coded.append(waiting)
            waiting = real[0] if real else None
        elif real:
            coded.append(real[0])
            waiting = real[1] if len(real) > 1 else None
        elif pictures:
            unchanged = True
            if pictures is packets[-1]:  # the decoder then shows the last frame twice
                return None
    kinds = [picture.kind for picture in coded]
    if kinds[:1] != [_I] or kinds[1:2] == [_B] or (unchanged and _B in kinds):
        return None
    return coded


def display_order(coded: list[Picture]) -> list[int]:
    """A B-frame is shown at once; any other frame waits for the B-frames that follow it."""
    order, held = [], 0
    for number, picture in enumerate(coded[1:], start=1):
        if picture.kind == _B:
            order.append(number)
        else:
            order.append(held)
            held = number
    return [*order, held]
