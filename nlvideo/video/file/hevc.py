"""Prove from its headers that an HEVC stream can be entered at each of its keyframes.

It can if no picture is missing, each packet is one whole frame, and the parameter sets never
change. A file that was cut or joined at an open group has a gap in its picture order counts.
"""

from collections.abc import Sequence
from itertools import pairwise

from nlvideo.video.file.bitstream import Unproven, display_order, payload, units_of, unwrapped
from nlvideo.video.file.index import Order

_ORDINARY, _IDR, _OPEN_KEY = range(10), (19, 20), 21  # kinds of picture
_PARAMETER_SETS = _, _SEQUENCE_SET, _PICTURE_SET = 32, 33, 34
_HARMLESS = {35, 38, 39, 40, 62, 63}  # delimiters, filler, notes and Dolby's metadata


def length_size(extradata: bytes) -> int:
    return (extradata[21] & 3) + 1 if extradata[:1] == b"\1" and len(extradata) > 22 else 0


def prove(extradata: bytes, first: bytes, packets: Sequence[list[bytes]]) -> Order:
    count_bits, spare_bits = _read_parameter_sets(extradata)
    places, keys, layers, skipped_layers = [], [], set(), set()
    sequence = count = 0
    for packet, units in enumerate(packets):
        unit = _first_slice(units, extradata)
        kind = unit[0] >> 1
        layer = unit[1]
        bits = payload(unit[:16], 2)
        bits.read(1)
        if kind not in _ORDINARY:
            keys.append(packet)
            if bits.read(1) and packet:  # it discards the pictures that are yet to be shown
                raise Unproven
        bits.golomb(), bits.read(spare_bits), bits.golomb()  # its picture set, and its type
        if kind in _IDR:
            sequence, count = sequence + 1, 0
        else:
            count = unwrapped(bits.read(count_bits), count, count_bits)
        places.append((sequence, count))
        layers.add(layer)
        if kind in _ORDINARY and kind % 2 == 0:
            skipped_layers.add(layer)
    steps = {b[1] - a[1] for a, b in pairwise(sorted(places)) if a[0] == b[0]}
    if len(steps) > 1 or keys[:1] != [0]:
        raise Unproven
    # A picture that its own layer never refers to may still serve a higher one.
    return Order(display_order(places), keys, skippable=skipped_layers <= {max(layers)})


def _first_slice(units: list[bytes], extradata: bytes) -> bytes:
    starts = []
    for unit in units:
        kind = unit[0] >> 1
        if kind in _ORDINARY or kind in _IDR or kind == _OPEN_KEY:
            if unit[2:3] >= b"\x80":  # it is the first slice of a picture
                starts.append(unit)
        elif kind not in _HARMLESS and (
            kind not in _PARAMETER_SETS or unit.rstrip(b"\0") not in extradata
        ):
            raise Unproven
    if len(starts) != 1:
        raise Unproven
    return starts[0]


def _read_parameter_sets(extradata: bytes) -> tuple[int, int]:
    """The widths of a slice header's picture order count, and of its spare field."""
    bits = payload(_only_set(extradata, _SEQUENCE_SET), 2)
    higher_layers = bits.read(8) >> 1 & 7
    bits.read(96)  # the profile and level
    present = [(bits.read(1), bits.read(1)) for _ in range(8 if higher_layers else 0)]
    bits.read(sum(88 * profile + 8 * level for profile, level in present[:higher_layers]))
    bits.golomb()
    separate_planes = bits.golomb() == 3 and bits.read(1)
    bits.golomb(), bits.golomb()  # the size
    for _ in range(4 * bits.read(1) + 2):  # any margins, and the bit depths
        bits.golomb()
    count_bits = bits.golomb() + 4
    bits = payload(_only_set(extradata, _PICTURE_SET), 2)
    bits.golomb(), bits.golomb(), bits.read(1)
    may_hide_pictures = bits.read(1)
    if separate_planes or may_hide_pictures or count_bits > 16:
        raise Unproven
    return count_bits, bits.read(3)


def _only_set(extradata: bytes, kind: int) -> bytes:
    units = []
    if length_size(extradata):
        place = 23
        for _ in range(extradata[22]):
            count = int.from_bytes(extradata[place + 1 : place + 3])
            place = place + 3
            for _ in range(count):
                start = place + 2
                place = start + int.from_bytes(extradata[place:start])
                units.append(extradata[start:place])
    else:
        units = units_of(extradata, 0)
    found = [unit for unit in units if unit and unit[0] >> 1 == kind]
    if len(found) != 1:
        raise Unproven
    return found[0]
