import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

from nlvideo import create_model, insert_non_local, predict
from nlvideo.analysis import model_predict
from nlvideo.analysis.export import export
from nlvideo.clips import Clip, Views
from nlvideo.models.build import build
from tests.helpers import FUNCTIONS, awaken, encode
from tests.tiny_models import KINDS, write_transformer

WITHOUT_TORCH = (
    "import runpy, sys; sys.modules.update(torch=None, nlvideo=None); del sys.argv[0];"
    "runpy.run_path(sys.argv[0], run_name='__main__')"
)


def sensitive(model):
    """Its probabilities then move when a frame or a crop does."""
    awaken(model).head.weight.data *= 3
    return model.eval()


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """One model with a block of each function, and its ONNX file."""
    torch.manual_seed(0)
    spec = create_model("c2d_tiny", 3).spec
    model = build(replace(spec, clip=Clip(frames=4, stride=3, crop=64), views=Views(clips=3)))
    for f, site in zip(FUNCTIONS, spec.backbone.layers[2:], strict=False):
        insert_non_local(model, site, None, f=f)
    export(sensitive(model), path := tmp_path_factory.mktemp("export") / "model.onnx")
    return model, path


def videos():
    def tagged(stream):
        stream.codec_context.sample_aspect_ratio = 2

    latin = Path(encode("latin.mp4", 12))
    latin.write_bytes(latin.read_bytes().replace(b"Lavf", b"caf\xe9"))  # a tag that is not UTF-8
    return [
        latin,
        encode("plain.mp4", 50),
        encode("turned.mp4", 31, rate=25, tune=lambda stream: stream.set_display_rotation(90)),
        encode("mirrored.mp4", 9, tune=lambda stream: stream.set_display_rotation(180, hflip=True)),
        encode("wide pixels.mp4", 40, tune=tagged),
        encode("uneven.mkv", 20, ticks=[*range(10), *range(30, 60, 3)]),
    ]


@pytest.mark.parametrize("shape", [(5, 3, 4, 64, 64), (1, 3, 4, 73, 130), (2, 3, 4, 97, 64)])
def test_an_export_takes_any_size_and_scores_as_the_model_does(shape, exported):
    model, session = exported[0], onnxruntime.InferenceSession(exported[1])
    clips = torch.randn(shape)
    logits, probabilities = session.run(["logits", "probabilities"], {"clips": clips.numpy()})
    assert np.allclose(probabilities, model.probabilities(clips).detach(), atol=1e-4)
    assert np.allclose(logits, model(clips).detach(), atol=1e-3)
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["classes"]) == model.classes
    assert json.loads(metadata["preprocessing"])["short_side"] == 73


def test_the_script_gives_predicts_answers_without_torch(exported):
    (model, path), files = exported, videos()
    Path("bad.mp4").touch()
    command = [sys.executable, "-c", WITHOUT_TORCH, path.with_name("model_predict.py")]
    done = subprocess.run([*command, "bad.mp4", *files], capture_output=True, text=True)
    bad, *records = json.loads(done.stdout)
    assert (done.returncode, list(bad), done.stderr) == (1, ["video", "error"], "")
    for record, expected in zip(records, predict(model, files, precision="fp32"), strict=True):
        found = {guess["class"]: guess["score"] for guess in record["predictions"]}
        assert found == pytest.approx(dict(expected.top()), abs=1e-3), record["video"]


@pytest.mark.parametrize(
    ("name", "views"),
    [
        ("hf/xclip", Views(clips=2, crops=3)),
        *(
            pytest.param(name, Views(clips="auto", crops=1), marks=pytest.mark.slow)
            for name in [*(f"hf/{kind}" for kind in KINDS), "timm/test_convnext", "x3d_s"]
        ),
    ],
)
def test_other_backbones_and_protocols_export_too(name, views):
    if name.startswith("hf/"):
        write_transformer(name[3:])
    spec = create_model(name, 3, "one").spec
    clip = replace(spec.clip, sampling="segments" if views.crops == 3 else "dense", brighten=True)
    model = sensitive(build(replace(spec, clip=clip, views=views, readout="moments")))
    export(model, Path("model.onnx"))
    session = onnxruntime.InferenceSession("model.onnx")
    for expected in predict(model, videos(), precision="fp32"):
        found = model_predict.predict(session, str(expected.video))
        assert np.allclose(found, expected.probabilities, atol=2e-3), expected.video


def test_the_script_agrees_on_real_and_awkward_files(exported, assets):
    model, session = exported[0], onnxruntime.InferenceSession(exported[1])
    for expected in predict(model, assets / "data/awkward", precision="fp32"):
        if not expected.error:
            found = model_predict.predict(session, str(expected.video))
            assert np.allclose(found, expected.probabilities, atol=0.01), expected.video
