"""What `prepare` appends to its MP4 files: their timeline, their index and their origin.

It is a `free` box, which players skip and remuxing drops: box header, JSON, frame rows, packet
rows, footer. The footer's checksum covers the box and the MP4 header, so an edited file is scanned.
Version 1 lacks the JSON's `end` and `origin`.
"""

import json
import os
import struct
import zlib
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from nlvideo.errors import UserError
from nlvideo.plain import from_plain
from nlvideo.video.file.index import PACKET, Codec, Index
from nlvideo.video.timeline import Display, Timeline

_MAGICS = b"nlvideo1", b"nlvideo2"  # the digit is the format's version
_FOOTER = struct.Struct("<QQQQQI8s")  # box start, header size, JSON size, frames, packets, CRC
_FRAME = np.dtype([("time", "<f8"), ("packet", "<i4"), ("entry", "<i4")])


@dataclass(frozen=True)
class Trailer:
    timeline: Timeline
    index: Index
    origin: str | None  # the digest of the footage that the file is a copy of
    start: int = 0  # the size of the MP4 file before it


def append_trailer(path: Path, trailer: Trailer, size: int = 0) -> None:
    """It is padded until the file has at least `size` bytes."""
    timeline, index = trailer.timeline, trailer.index
    assert index.codec is not None, "prepared files are plain H.264"
    facts = {
        "interval": timeline.interval,
        "end": timeline.end,
        "origin": trailer.origin,
        "display": {"height": timeline.display.height, "width": timeline.display.width},
        "codec": asdict(index.codec),
    }
    frames = np.zeros(len(timeline), _FRAME)
    frames["time"], frames["packet"], frames["entry"] = timeline.times, index.shown, index.entries
    rows = frames.tobytes() + index.packets.tobytes()
    header_size = int(index.packets[0][0])
    with path.open("r+b") as file:
        header = file.read(header_size)
        start = file.seek(0, os.SEEK_END)
        room = size - start - 8 - len(rows) - _FOOTER.size
        text = json.dumps(facts, separators=(",", ":")).encode().ljust(room)
        checksum = zlib.crc32(text + rows, zlib.crc32(header))
        sizes = header_size, len(text), len(frames), len(index.packets)
        content = text + rows + _FOOTER.pack(start, *sizes, checksum, _MAGICS[-1])
        file.write(struct.pack(">I4s", 8 + len(content), b"free") + content)


def read_trailer(path: Path) -> Trailer | None:
    with path.open("rb") as file:
        if (size := file.seek(0, os.SEEK_END)) < _FOOTER.size:
            return None
        file.seek(size - _FOOTER.size)
        start, header_size, text_size, count, packets, checksum, magic = _FOOTER.unpack(file.read())
        packets_start = text_size + count * _FRAME.itemsize
        body_size = packets_start + packets * PACKET.itemsize
        fits = start + 8 + body_size + _FOOTER.size == size and header_size <= start
        if magic not in _MAGICS or not fits or not count:
            return None
        header = os.pread(file.fileno(), header_size, 0)
        body = os.pread(file.fileno(), body_size, start + 8)
    if zlib.crc32(body, zlib.crc32(header)) != checksum:
        return None
    try:
        facts = json.loads(body[:text_size])
        codec = from_plain(Codec, facts["codec"])
        display = from_plain(Display, facts["display"])
    except (json.JSONDecodeError, KeyError, UserError):
        return None
    if codec.name != "h264":
        return None
    frames = np.frombuffer(body, _FRAME, count, text_size)
    interval = facts["interval"]
    end = facts.get("end", float(frames["time"][-1]) + interval)
    timeline = Timeline(times=frames["time"].copy(), end=end, interval=interval, display=display)
    index = Index(
        packets=np.frombuffer(body, PACKET, packets, packets_start),
        shown=frames["packet"],
        entries=frames["entry"],
        codec=codec,
        skippable=True,
    )
    return Trailer(timeline, index, facts.get("origin"), start)
