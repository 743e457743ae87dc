"""What the header readers of H.264, HEVC and MPEG-4 share."""

from collections.abc import Sequence

_START = b"\0\0\1"
_KEPT = 24  # bytes; the fields that we read from a slice's header lie within them
_MAX_PARAMETER_SET = 512  # bytes


class Unproven(Exception):
    """The headers do not show that seeking is exact. The file is then decoded whole, once."""


class Bits:
    def __init__(self, data: bytes) -> None:
        self._value, self._left = int.from_bytes(data), 8 * len(data)

    def read(self, count: int) -> int:
        self._left -= count
        if self._left < 0:
            raise Unproven
        field = self._value >> self._left
        self._value -= field << self._left
        return field

    def golomb(self) -> int:
        """An unsigned exponential Golomb number."""
        zeros = self._left - self._value.bit_length()
        return self.read(2 * zeros + 1) - 1


def payload(unit: bytes, header: int) -> Bits:
    """The bits after a unit's header, less the bytes that keep them from looking like a start."""
    return Bits(unit[header:].replace(b"\0\0\3", b"\0\0"))


def units_of(packet: bytes, length_size: int) -> list[bytes]:
    """A packet's NAL units, the long ones cut short. With no `length_size`, start codes part them.

    A packet whose lengths do not add up has none.
    """
    if not length_size:
        units = [unit.rstrip(b"\0") for unit in packet.split(_START)[1:]]
        return [unit if len(unit) <= _MAX_PARAMETER_SET else unit[:_KEPT] for unit in units if unit]
    units, start = [], 0
    while start < len(packet):
        first = start + length_size
        size = int.from_bytes(packet[start:first])
        if not size or first + size > len(packet):
            return []
        units.append(packet[first : first + (size if size <= _MAX_PARAMETER_SET else _KEPT)])
        start = first + size
    return units


def unwrapped(count: int, previous: int, bits: int) -> int:
    """The number nearest to `previous` whose lowest `bits` are `count`."""
    half = 1 << (bits - 1)
    return previous + (count - previous + half) % (2 * half) - half


def display_order(places: Sequence[tuple[int, int]]) -> list[int]:
    """Packets by their (sequence, picture order count)."""
    if len(set(places)) < len(places):
        raise Unproven
    return sorted(range(len(places)), key=places.__getitem__)
