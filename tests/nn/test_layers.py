import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from nlvideo.models.backbones.resnet import STEMS
from nlvideo.nn import layers
from nlvideo.nn.layers import Conv, MaxPool


@pytest.mark.parametrize("channels", [3, 8])
@pytest.mark.parametrize(
    "kernel", [(1, 1, 1), (1, 3, 3), (3, 1, 1), (3, 3, 3), (5, 7, 7), (1, 7, 7)]
)
@pytest.mark.parametrize("stride", [(1, 1, 1), (1, 2, 2), (2, 2, 2)])
@pytest.mark.parametrize("size", [(5, 9, 6), (1, 1, 1), (4, 8, 8)])
def test_a_lowered_convolution_equals_conv3d(channels, kernel, stride, size):
    conv = Conv(channels, 4, kernel, stride).double()
    x = torch.randn(2, *size, channels, dtype=torch.float64).movedim(4, 1).requires_grad_()
    ours, plain = conv(x), F.conv3d(x, conv.weight, None, stride, conv.padding)
    assert_close(ours, plain)
    probe = torch.randn_like(plain)
    assert_close(*(torch.autograd.grad(y, (x, conv.weight), probe) for y in (ours, plain)))


def test_a_strided_shortcut_on_few_channels_leaves_the_heap_whole():
    """oneDNN's own form aborts the process within a few passes."""
    conv = Conv(2, 4, (1, 1, 1), (1, 2, 2))
    x = torch.ones(4, 4, 8, 8, 2).movedim(4, 1)
    for _ in range(30):
        conv(x).sum().backward()
    assert (conv.weight.grad == 30 * 4 * 4 * 4 * 4).all()


@pytest.mark.parametrize(
    "pool", sorted({p for s in STEMS.values() for p in (s.pool1, s.pool2) if p})
)
@pytest.mark.parametrize("lowered_on", [{"cpu"}, set()])
def test_a_lowered_pool_equals_max_pool3d(pool, lowered_on, monkeypatch):
    monkeypatch.setattr(layers, "LOWERED_ON", lowered_on)
    x = torch.randn(2, 5, 9, 8, 4).movedim(4, 1).requires_grad_()
    ours, plain = MaxPool(*pool)(x), F.max_pool3d(x, *pool)
    assert_close(ours, plain)
    assert ours.is_contiguous(memory_format=torch.channels_last_3d)
    probe = torch.randn_like(plain)
    assert_close(*(torch.autograd.grad(y, x, probe) for y in (ours, plain)))
    with torch.no_grad():
        assert_close(MaxPool(*pool)(x), plain)
