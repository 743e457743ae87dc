"""The index that `prepare` appends to its MP4 files, so that reading them needs no scan.

It is a `free` box, which players skip and remuxing drops: box header, JSON, frame rows, packet
rows, footer. The footer's checksum covers the box and the MP4 header, so an edited file is scanned.
"""

import json
import os
import struct
import zlib
from dataclasses import asdict
from pathlib import Path
from typing import BinaryIO

import numpy as np

from nlvideo.errors import UserError
from nlvideo.plain import from_plain
from nlvideo.video.index import FRAME, PACKET, Codec, Display, Index

_MAGIC = b"nlvideo1"  # the digit is the format's version
_FOOTER = struct.Struct("<QQQQQI8s")  # box start, header size, JSON size, frames, packets, CRC


def append_index(path: Path, index: Index) -> None:
    assert index.codec is not None, "prepared files are plain H.264"
    facts = {"interval": index.interval, "display": asdict(index.display)}
    text = json.dumps({**facts, "codec": asdict(index.codec)}).encode()
    body = text + index.frames.tobytes() + index.packets.tobytes()
    header_size = int(index.packets["position"][0])
    with path.open("r+b") as file:
        checksum = zlib.crc32(body, zlib.crc32(file.read(header_size)))
        sizes = header_size, len(text), len(index.frames), len(index.packets)
        footer = _FOOTER.pack(file.seek(0, os.SEEK_END), *sizes, checksum, _MAGIC)
        file.write(struct.pack(">I4s", 8 + len(body) + len(footer), b"free") + body + footer)


def stored_index(file: BinaryIO, size: int) -> Index | None:
    if size < _FOOTER.size:
        return None
    file.seek(size - _FOOTER.size)
    start, header_size, text_size, frames, packets, checksum, magic = _FOOTER.unpack(file.read())
    body_size = text_size + frames * FRAME.itemsize + packets * PACKET.itemsize
    if magic != _MAGIC or start + 8 + body_size + _FOOTER.size != size or header_size > start:
        return None
    file.seek(0)
    header = file.read(header_size)
    file.seek(start + 8)
    body = file.read(body_size)
    if zlib.crc32(body, zlib.crc32(header)) != checksum:
        return None
    try:
        facts = json.loads(body[:text_size])
        codec, display = from_plain(Codec, facts["codec"]), from_plain(Display, facts["display"])
    except (json.JSONDecodeError, KeyError, UserError):
        return None
    if codec.name != "h264":
        return None
    return Index(
        frames=np.frombuffer(body, FRAME, frames, text_size),
        packets=np.frombuffer(body, PACKET, packets, text_size + frames * FRAME.itemsize),
        interval=facts["interval"],
        display=display,
        codec=codec,
        skippable=True,
        prepared=True,
    )
