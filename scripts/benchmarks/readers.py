"""The peers' decoders, tuned: one thread, uint8, and the crop taken before the resize."""

from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

from nlvideo.models.backbones.pytorchvideo import pytorchvideo_hub
from nlvideo.video.read import Request, open_source

Decoder = Callable[[Path, Sequence[int]], Tensor]  # to uint8 (T, H, W, 3)


def installed() -> dict[str, Decoder]:
    """The fastest first."""
    decoders: dict[str, Decoder] = {}
    if find_spec("torchcodec"):
        for mode in "exact", "approximate":
            decoders[f"torchcodec, {mode}"] = partial(_torchcodec, mode)
    if find_spec("decord"):
        decoders["decord"] = _decord
    return decoders | {"pytorchvideo": _pytorchvideo}


def read(decoder: Decoder, path: Path, request: Request) -> Tensor:
    """The frames and pixels of one of our own requests."""
    frames, (size, top, left, height, width) = decoder(path, request.numbers), request.window
    y, x = frames.shape[1] / size[0], frames.shape[2] / size[1]
    rows = slice(round(top * y), round((top + height) * y))
    columns = slice(round(left * x), round((left + width) * x))
    crop = frames[:, rows, columns]
    if crop.shape[1:3] == (height, width):
        return crop
    resized = F.interpolate(
        crop.permute(0, 3, 1, 2), (height, width), mode="bilinear", antialias=True
    )
    return resized.permute(0, 2, 3, 1)


def _torchcodec(mode: str, path: Path, numbers: Sequence[int]) -> Tensor:
    from torchcodec.decoders import VideoDecoder

    decoder = VideoDecoder(path, dimension_order="NHWC", num_ffmpeg_threads=1, seek_mode=mode)
    return decoder.get_frames_at([min(n, len(decoder) - 1) for n in numbers]).data


def _decord(path: Path, numbers: Sequence[int]) -> Tensor:
    from decord import VideoReader

    reader = VideoReader(str(path), num_threads=1)
    return torch.from_numpy(reader.get_batch([min(n, len(reader) - 1) for n in numbers]).asnumpy())


def _pytorchvideo(path: Path, numbers: Sequence[int]) -> Tensor:
    pytorchvideo_hub()
    from pytorchvideo.data.encoded_video import EncodedVideo

    timeline = open_source(path).timeline
    first, last = timeline.times[[numbers[0], numbers[-1]]].tolist()
    video, margin = EncodedVideo.from_path(str(path), decode_audio=False), timeline.interval / 2
    frames = video.get_clip(max(first - margin, 0), last + margin)["video"]
    video.close()
    rows = [min(number - numbers[0], frames.shape[1] - 1) for number in numbers]
    return frames[:, rows].byte().permute(1, 2, 3, 0)
