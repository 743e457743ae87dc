import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torchvision.models import resnet18

from nlvideo import UserError, insert_non_local
from nlvideo.nn.insert import blocks_of
from tests.helpers import awaken


def sequence_network():
    return nn.Sequential(nn.Conv1d(3, 8, 3), nn.ReLU(), nn.Conv1d(8, 4, 3)).double()


CASES = [
    (resnet18, ["layer2.0", "layer3"], torch.randn(2, 3, 64, 64)),
    (sequence_network, ["1"], torch.randn(2, 3, 16).double()),
]


@pytest.mark.parametrize(("create", "sites", "x"), CASES)
def test_insertion_keeps_outputs_keys_and_modes(create, sites, x):
    model = create()
    before = copy.deepcopy(model)
    insert_non_local(model, after=sites, example=x, f="dot_product")
    assert all(module.training for module in model.modules())
    state = model.state_dict()
    assert_close({key: state[key] for key in before.state_dict()}, dict(before.state_dict()))
    assert torch.equal(model.eval()(x), before.eval()(x))
    assert {p.dtype for p in model.parameters()} == {x.dtype}


@pytest.mark.parametrize(("create", "sites", "x"), CASES)
def test_the_result_trains_copies_saves_and_compiles(create, sites, x):
    model = insert_non_local(create(), sites, x)
    model(x).square().sum().backward()
    assert all(block.norm.weight.grad.any() for block in blocks_of(model).values())
    expected = awaken(model).eval()(x)
    twin = copy.deepcopy(model)
    torch.save(model, "model.pt")
    awaken(nn.ModuleList(blocks_of(model).values()))
    assert not torch.allclose(model(x), expected)
    assert_close(twin(x), expected)
    assert_close(torch.load("model.pt", weights_only=False)(x), expected)
    assert_close(torch.compile(twin, backend="eager", fullgraph=True)(x), expected)


@pytest.mark.parametrize(
    ("site", "message"),
    [("layer3.7", "Did you mean layer3"), ("layer1.0.relu", "runs 2 times"), ("fc", "feature map")],
)
def test_a_bad_site_changes_nothing(site, message):
    model = resnet18()
    with pytest.raises(UserError, match=message):
        insert_non_local(model, ["layer1.1", site], torch.randn(1, 3, 32, 32))
    assert not blocks_of(model)
