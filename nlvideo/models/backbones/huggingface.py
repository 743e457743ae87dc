"""Video transformers from the transformers library, as `hf/OWNER/NAME` or `hf/FOLDER`.

The networks are that library's own. Between two of their layers, tokens are viewed as
(B, C, T, H, W), so that a block can follow any layer. P is the number of tokens in a frame.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from nlvideo.errors import UserError, first_few, first_line, require_choice
from nlvideo.events import tell
from nlvideo.files import read_json
from nlvideo.models.backbone import Backbone
from nlvideo.models.classifier import Classifier
from nlvideo.models.downloads import HubRepository
from nlvideo.models.spec import ModelSpec

_PREFIX = "hf/"
_WEIGHTS = "model.safetensors", "model.safetensors.index.json", "pytorch_model.bin"
_PREPROCESSING = "preprocessor_config.json", "video_preprocessor_config.json"


@dataclass(frozen=True)
class _Driver:
    """How one kind of network is taken apart. This one's tokens are patches, frame after frame."""

    library_name: ClassVar[str]
    class_tokens: ClassVar[int] = 0
    renaming: ClassVar[dict[str, str] | None] = None  # from a checkpoint's names to the network's
    attention: ClassVar[str | None] = None  # which of the library's implementations
    settings: dict[str, Any]

    @property
    def frames(self) -> int | None:
        return self.settings["num_frames"]

    @property
    def side(self) -> int:
        size = self.settings["image_size"]
        return size if isinstance(size, int) else size[0]

    def parts(self, network: Any) -> tuple[list[nn.Module], nn.ModuleList, nn.Module | None]:
        """What embeds a clip, the layers, and the final norm."""
        return [network.embeddings], network.encoder.layer, network.layernorm

    def embed(self, modules: nn.ModuleList, clips: Tensor) -> Tensor:
        """From (B, T, 3, H, W) to the library's tokens."""
        return modules[0](clips)

    def run(self, layer: nn.Module, tokens: Tensor) -> Tensor:
        output = layer(tokens)
        return output[0] if isinstance(output, tuple) else output

    def to_map(self, tokens: Tensor) -> Tensor:
        cells = self.side // self.settings["patch_size"]
        return tokens.unflatten(1, (-1, cells, cells)).movedim(4, 1)

    def to_tokens(self, x: Tensor) -> Tensor:
        return x.movedim(1, 4).flatten(1, 3)

    def features(self, x: Tensor) -> Tensor:
        """The positions of the last layer's map that the classifier is given."""
        return x


class _VideoMAE(_Driver):
    library_name = "VideoMAE"

    def embed(self, modules: nn.ModuleList, clips: Tensor) -> Tensor:
        return modules[0](clips, None)


class _VJEPA2(_Driver):
    library_name = "VJEPA2"

    @property
    def frames(self) -> None:
        return None  # its positions are rotary

    @property
    def side(self) -> int:
        return self.settings["crop_size"]

    def parts(self, network: Any) -> tuple[list[nn.Module], nn.ModuleList, nn.Module | None]:
        return [network.encoder.embeddings], network.encoder.layer, network.encoder.layernorm


class _XCLIP(_Driver):
    """Its tokens are (B * T, P, C), and each frame's first is its class token."""

    library_name = "XCLIPVision"
    renaming: ClassVar = {r"^vision_model\.": ""}  # without it, the library loads no weight at all
    attention = "eager"  # a frame has so few tokens that the fused kernel takes twice as long
    class_tokens = 1

    def parts(self, network: Any) -> tuple[list[nn.Module], nn.ModuleList, nn.Module | None]:
        embedding = [network.embeddings, network.pre_layernorm]
        return embedding, network.encoder.layers, network.post_layernorm

    def embed(self, modules: nn.ModuleList, clips: Tensor) -> Tensor:
        return modules[1](modules[0](clips.flatten(0, 1)))

    def run(self, layer: nn.Module, tokens: Tensor) -> Tensor:
        output = layer(tokens, None)
        return output[0] if isinstance(output, tuple) else output

    def to_map(self, tokens: Tensor) -> Tensor:
        return tokens.unflatten(0, (-1, self.frames, 1)).movedim(4, 1)

    def to_tokens(self, x: Tensor) -> Tensor:
        return x.movedim(1, 4).flatten(0, 2)

    def features(self, x: Tensor) -> Tensor:
        return x[..., :1]


class _TimeSformer(_Driver):
    """One class token serves the whole clip, and the patches run through time first.

    In the map, each frame has a copy of that token. The copies are averaged again, as the network
    itself does within a layer.
    """

    library_name = "Timesformer"
    class_tokens = 1

    def to_map(self, tokens: Tensor) -> Tensor:
        patches = tokens[:, 1:].unflatten(1, (-1, self.frames)).transpose(1, 2)
        copies = tokens[:, None, :1].expand(-1, patches.shape[1], -1, -1)
        return torch.cat([copies, patches], dim=2).unsqueeze(2).movedim(4, 1)

    def to_tokens(self, x: Tensor) -> Tensor:
        by_frame = x.movedim(1, 4).squeeze(2)
        patches = by_frame[:, :, 1:].transpose(1, 2).flatten(1, 2)
        return torch.cat([by_frame[:, :, :1].mean(1), patches], dim=1)

    def features(self, x: Tensor) -> Tensor:
        return x[..., :1].mean(2, keepdim=True)


_DRIVERS = {"xclip": _XCLIP, "videomae": _VideoMAE, "timesformer": _TimeSformer, "vjepa2": _VJEPA2}


@dataclass(frozen=True, kw_only=True)
class HuggingFace(Backbone, family="hf"):
    kind: str
    settings: dict[str, Any]  # the network's configuration
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)

    def __post_init__(self) -> None:
        require_choice("model_type", self.kind, _DRIVERS)

    @classmethod
    def names(cls) -> list[str]:
        return [f"{_PREFIX}OWNER/NAME"]

    @classmethod
    def find(cls, name: str) -> Self | None:
        if not name.startswith(_PREFIX):
            return None
        repository = _repository(name)
        config = read_json(repository.require("config.json"))
        kind = _drivable_kind(name, config)
        settings = _plain_settings(kind, config.get("vision_config") or config)
        if not (path := repository.first_of(*_PREPROCESSING)):
            tell(f"{name} states no preprocessing, so ImageNet's mean and deviation are used.")
        stated = read_json(path) if path else {}
        mean = stated.get("image_mean", cls.mean)
        std = stated.get("image_std", cls.std)
        return cls(name=name, kind=kind, settings=settings, mean=tuple(mean), std=tuple(std))

    @property
    def driver(self) -> _Driver:
        return _DRIVERS[self.kind](self.settings)

    @property
    def layers(self) -> list[str]:
        count = self.settings["num_hidden_layers"]
        return ["embeddings", *(f"layers.{number}" for number in range(count)), "norm"]

    @property
    def stages(self) -> dict[str, str]:
        return {layer: layer for layer in self.layers}

    def placements(self) -> dict[str, list[str]]:
        """`one` leaves a layer after the block, through which patches reach the class token."""
        last = self.layers[-2] if self.kind == "timesformer" else "norm"  # that has one position
        return super().placements() | {"one": self.layers[-3:-2], "last": [last]}

    def defaults(self) -> dict[str, Any]:
        side, frames = self.driver.side, self.driver.frames or 16
        return super().defaults() | {
            "clip.frames": frames,
            "clip.stride": max(64 // frames, 1),
            "clip.crop": side,
            "clip.short_side": side,
            "clip.mean": list(self.mean),
            "clip.std": list(self.std),
            "test.crops": 1,
        }

    @property
    def fixed_frames(self) -> int | None:
        return self.driver.frames

    @property
    def fixed_side(self) -> int:
        return self.driver.side

    @property
    def own_starts(self) -> tuple[str, ...]:
        return ("pretrained",)

    def build(self, spec: ModelSpec) -> Classifier:
        model_class, config = self._library()
        return _Network(spec, self.driver, model_class(config))

    def download(self) -> Path:
        return _repository(self.name).weights(*_WEIGHTS)

    def pretrained(self, spec: ModelSpec) -> Classifier:
        from safetensors import SafetensorError

        (model_class, config), path = self._library(), self.download()
        try:
            with _quietly():
                network, found = model_class.from_pretrained(
                    path.parent,
                    config=config,
                    dtype=torch.float32,
                    key_mapping=self.driver.renaming,
                    output_loading_info=True,
                )
        except (OSError, RuntimeError, SafetensorError) as error:
            raise UserError(
                f"Cannot load {path} ({first_line(error)}). Download it again."
            ) from None
        if missing := sorted(key for key in found["missing_keys"] if "predictor" not in key):
            raise UserError(f"{path} lacks the weights {first_few(missing, 3)}. Use another model.")
        return _Network(spec, self.driver, network.train())

    def _library(self) -> tuple[Any, Any]:
        import transformers  # slow to import

        name, attention = self.driver.library_name, self.driver.attention
        settings = _plain_settings(self.kind, self.settings)
        config = getattr(transformers, f"{name}Config")(**settings, attn_implementation=attention)
        return getattr(transformers, f"{name}Model"), config


class _Part(nn.Module):
    """Some of the library's modules, and the function that runs them on a map."""

    def __init__(
        self,
        driver: _Driver,
        run: Callable[[_Driver, nn.ModuleList, Tensor], Tensor],
        modules: list[nn.Module],
        class_tokens: int,
    ) -> None:
        super().__init__()
        self._driver = driver
        self._run = run
        self.parts = nn.ModuleList(modules)
        self.outputs = driver.settings["hidden_size"]
        self.class_tokens = class_tokens

    def forward(self, x: Tensor) -> Tensor:
        return self._run(self._driver, self.parts, x)


def _embed(driver: _Driver, modules: nn.ModuleList, clips: Tensor) -> Tensor:
    return driver.to_map(driver.embed(modules, clips.transpose(1, 2)))


def _transform(driver: _Driver, modules: nn.ModuleList, x: Tensor) -> Tensor:
    return driver.to_map(driver.run(modules[0], driver.to_tokens(x)))


def _finish(driver: _Driver, modules: nn.ModuleList, x: Tensor) -> Tensor:
    return modules[0](driver.features(x).movedim(1, 4)).movedim(4, 1)


class _Network(Classifier):
    def __init__(self, spec: ModelSpec, driver: _Driver, network: nn.Module) -> None:
        super().__init__(spec, driver.settings["hidden_size"])
        embedding, layers, norm = driver.parts(network)
        tokens = driver.class_tokens
        self.embeddings = _Part(driver, _embed, embedding, tokens)
        self.layers = nn.ModuleList(_Part(driver, _transform, [layer], tokens) for layer in layers)
        self.norm = _Part(driver, _finish, [norm or nn.Identity()], 0)


def _repository(name: str) -> HubRepository:
    return HubRepository(name.removeprefix(_PREFIX), name)


def _drivable_kind(name: str, config: Any) -> str:
    kind = config.get("model_type") if isinstance(config, dict) else None
    remedy = (
        "Use an X-CLIP, VideoMAE, TimeSformer or V-JEPA 2 model, or timm/NAME for an image network."
    )
    if isinstance(config, dict) and "auto_map" in config:
        raise UserError(
            f"{name} needs code from its repository, which nlvideo never runs. {remedy}"
        )
    if kind not in _DRIVERS or config.get("attention_type") == "space_only":
        raise UserError(f"nlvideo cannot drive {name}, which is of the type {kind}. {remedy}")
    return kind


def _plain_settings(kind: str, stated: dict[str, Any]) -> dict[str, Any]:
    """Only what shapes the network. Other keys could make the library download and run kernels."""
    import transformers

    usual = getattr(transformers, f"{_DRIVERS[kind].library_name}Config")().to_dict()
    own = usual.keys() - transformers.PreTrainedConfig().to_dict().keys()
    return {key: stated.get(key, usual[key]) for key in sorted(own) if not key.startswith("_")}


@contextmanager
def _quietly() -> Iterator[None]:
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    had_bars = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()
