"""Any image network of timm, as `timm/NAME`, run frame by frame like C2D.

One image is passed through the network, to find the modules at its end that simply follow each
other. Those become our layers. With identities in their places, what is left is the stem.
"""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn

from nlvideo.errors import UserError, first_line, suggest
from nlvideo.models.backbone import Backbone
from nlvideo.models.blank import blank_weights
from nlvideo.models.classifier import Classifier
from nlvideo.models.downloads import HubRepository
from nlvideo.models.spec import ModelSpec

_PREFIX = "timm/"
Layout = Literal["channels_first", "channels_last", "tokens", "vector"]


@dataclass(frozen=True)
class Output:
    """What one module gives for a batch of images."""

    module: str  # timm's name for it
    layout: Layout
    channels: int
    class_tokens: int = 0


@dataclass(frozen=True, kw_only=True)
class Timm(Backbone, family="timm"):
    chain: tuple[Output, ...]  # the stem, the modules that follow it, and the pool
    head_modules: tuple[str, ...]  # the children that the pool runs
    side: int
    short_side: int
    is_fixed: bool  # whether it takes no other size
    mean: tuple[float, ...]
    std: tuple[float, ...]

    @classmethod
    def names(cls) -> list[str]:
        return [f"{_PREFIX}NAME"]

    @classmethod
    def find(cls, name: str) -> "Timm | None":
        return _describe(name) if name.startswith(_PREFIX) else None

    @property
    def layers(self) -> list[str]:
        inner = (f"layers.{output.module.replace('.', '_')}" for output in self.chain[1:-1])
        return ["stem", *inner, "pool"]

    @property
    def stages(self) -> dict[str, str]:
        """timm's own names: `layer3.1`, and `layer3` for the last module within that."""
        stages = {"stem": "stem"}
        for output, layer in zip(self.chain[1:-1], self.layers[1:-1], strict=True):
            stages[output.module.partition(".")[0]] = stages[output.module] = layer
        return stages | {"pool": "pool"}

    def placements(self) -> dict[str, list[str]]:
        """`one` comes before the last of the numbered modules, which do the work."""
        numbered = [n for n, output in enumerate(self.chain) if "." in output.module]
        place = numbered[-1] - 1 if numbered else len(self.chain) - 2
        return super().placements() | {"one": [self.layers[place]]}

    def defaults(self) -> dict[str, Any]:
        clip = {
            "crop": self.side,
            "short_side": self.short_side,
            "mean": list(self.mean),
            "std": list(self.std),
        }
        keys = super().defaults() | {f"clip.{key}": value for key, value in clip.items()}
        if self.is_fixed:
            return keys | {"test.crops": 1}
        return keys | {"clip.short_side": None}  # it follows whatever crop is chosen

    @property
    def fixed_side(self) -> int | None:
        return self.side if self.is_fixed else None

    @property
    def own_starts(self) -> tuple[str, ...]:
        return "pretrained", "imagenet"

    def build(self, spec: ModelSpec) -> Classifier:
        return _Network(spec, self, _create(self.name))

    def download(self) -> Path:
        import timm

        config = timm.get_pretrained_cfg(self.name.removeprefix(_PREFIX))
        if not config or not config.hf_hub_id:
            raise UserError(
                f"timm has no weights for {self.name}. Add init=scratch, or a checkpoint."
            )
        repository = HubRepository(config.hf_hub_id, self.name, config.license)
        own_name = [config.hf_hub_filename] if config.hf_hub_filename else []
        return repository.weights(*own_name, "model.safetensors", "pytorch_model.bin")

    def pretrained(self, spec: ModelSpec) -> Classifier:
        source = {"file": str(self.download()), "custom_load": False}
        network = _create(self.name, pretrained=True, pretrained_cfg_overlay=source)
        return _Network(spec, self, network)


class _PerFrame(nn.Module):
    """An image module, applied to each frame of (B, C, T, H, W)."""

    per_frame = True

    def __init__(self, module: nn.Module, before: Output, after: Output) -> None:
        super().__init__()
        self.module, self._before, self._after = module, before, after
        self.outputs, self.class_tokens = after.channels, after.class_tokens

    def forward(self, x: Tensor) -> Tensor:
        images = x.movedim(1, 4).flatten(0, 1)  # (B * T, H, W, C)
        if self._before.layout == "channels_first":
            images = images.movedim(3, 1)
        elif self._before.layout == "tokens":
            images = images.flatten(1, 2)
        y, layout = self.apply_to(images), self._after.layout
        if layout == "channels_first":
            y = y.movedim(1, 3)
        elif layout == "vector":
            y = y[:, None, None]
        elif layout == "tokens":
            y = y.unflatten(1, (1 if self.class_tokens else round(y.shape[1] ** 0.5), -1))
        return y.unflatten(0, (-1, x.shape[2])).movedim(4, 1)

    def apply_to(self, images: Tensor) -> Tensor:
        # An activation that works in place would overwrite what a block or the store holds.
        return self.module(images.clone() if getattr(self.module, "inplace", False) else images)


class _Stem(_PerFrame):
    def apply_to(self, images: Tensor) -> Tensor:
        return self.module.forward_features(images)  # type: ignore[operator]


class _Pool(_PerFrame):
    def apply_to(self, images: Tensor) -> Tensor:
        return self.module.forward_head(images, pre_logits=True)  # type: ignore[operator]


class _Network(Classifier):
    def __init__(self, spec: ModelSpec, backbone: Timm, network: nn.Module) -> None:
        stem, *inner, pool = backbone.chain
        super().__init__(spec, pool.channels)
        network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.layers = nn.ModuleDict()
        for before, output in zip(backbone.chain, inner, strict=False):
            module = network.get_submodule(output.module)
            network.set_submodule(output.module, nn.Identity())
            self.layers[output.module.replace(".", "_")] = _PerFrame(module, before, output)
        self.stem = _Stem(network, Output("", "channels_first", 3), stem)
        self.pool = _Pool(_split_off_head(network, backbone), backbone.chain[-2], pool)

    def synchronise_norms(self) -> None:
        from timm.layers import convert_sync_batchnorm  # torch's would drop fused activations

        convert_sync_batchnorm(self)


def _split_off_head(network: nn.Module, backbone: Timm) -> nn.Module:
    """A second view of the network, which takes over the children that its pool runs."""
    head = type(network).__new__(type(network))
    plain = {key: value for key, value in vars(network).items() if key not in vars(nn.Module())}
    nn.Module.__init__(head)
    vars(head).update(plain)
    for name in backbone.head_modules:
        head.add_module(name, network.get_submodule(name))
        network.set_submodule(name, nn.Identity())
    return head


def _create(name: str, **options: Any) -> Any:
    import timm  # slow to import

    wanted = name.removeprefix(_PREFIX)
    known = timm.list_pretrained() if "." in wanted else timm.list_models()
    if wanted not in known:  # this also keeps out addresses such as hf-hub:OWNER/NAME
        nearest = suggest(wanted, known)
        raise UserError(f"timm has no model {wanted}.{nearest} timm.list_pretrained() names them.")
    return timm.create_model(wanted, num_classes=0, **options)


@cache
def _describe(name: str) -> Timm:
    with blank_weights():
        network = _create(name).eval()
    config = network.pretrained_cfg
    channels, side, width = config.get("input_size", (3, 224, 224))
    try:
        if (channels, side) != (3, width):
            raise ValueError(f"its input is {channels} x {side} x {width}, not a square of RGB")
        chain, head_modules = _trace(network, side)
    except (AttributeError, TypeError, ValueError) as error:
        raise UserError(
            f"nlvideo cannot drive {name} ({first_line(error)}). Use another."
        ) from None
    return Timm(
        name=name,
        chain=chain,
        head_modules=head_modules,
        side=side,
        short_side=max(round(side / config.get("crop_pct", 0.875)), side),
        is_fixed=config.get("fixed_input_size") or any(o.layout == "tokens" for o in chain),
        mean=tuple(map(float, config["mean"])),
        std=tuple(map(float, config["std"])),
    )


class _Call(NamedTuple):
    module: str
    given: Tensor | None  # if it was given one tensor alone
    given_version: int  # a tensor's version rises when it is changed in place
    result: Any
    result_version: int


@torch.no_grad()
def _trace(network: Any, side: int) -> tuple[tuple[Output, ...], tuple[str, ...]]:
    """The chain of outputs, and the children that the pool runs."""
    children = dict(network.named_children())
    candidates: dict[str, nn.Module] = {}
    for name, child in children.items():
        is_list = type(child) in (nn.Sequential, nn.ModuleList)
        candidates |= (
            {f"{name}.{k}": m for k, m in child.named_children()} if is_list else {name: child}
        )
    with _recording(candidates) as calls:
        features = network.forward_features(torch.zeros(2, 3, side, side))
    with _recording(children) as head_calls:
        pooled = network.forward_head(features, pre_logits=True)
    times_run = Counter(call.module for call in calls)
    followers: list[Output] = []
    latest, version = features, features._version
    for call in reversed(calls):
        joined = call.result is latest and call.result_version == version
        if not joined or times_run[call.module] > 1 or call.given is None:
            break
        if not (
            _output("", call.given, network) and (found := _output(call.module, latest, network))
        ):
            break
        followers.insert(0, found)
        latest, version = call.given, call.given_version
    stem = _output("", latest, network)
    pool = _output("", pooled, network)
    if not stem or not pool or pool.layout != "vector":
        raise ValueError("its features are neither a map nor a square of tokens")
    return (stem, *followers, pool), tuple(dict.fromkeys(call.module for call in head_calls))


@contextmanager
def _recording(modules: dict[str, nn.Module]) -> Iterator[list[_Call]]:
    calls: list[_Call] = []
    given: dict[str, tuple[Tensor | None, int]] = {}

    def before(name: str, _: nn.Module, inputs: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        others = [value for value in (*inputs[1:], *keywords.values()) if value is not None]
        alone = inputs and isinstance(inputs[0], Tensor) and not others
        given[name] = (inputs[0], inputs[0]._version) if alone else (None, 0)

    def after(name: str, _: nn.Module, __: object, result: Any) -> None:
        calls.append(_Call(name, *given[name], result, getattr(result, "_version", 0)))

    with ExitStack() as stack:
        for name, module in modules.items():
            stack.enter_context(
                module.register_forward_pre_hook(partial(before, name), with_kwargs=True)
            )
            stack.enter_context(module.register_forward_hook(partial(after, name)))
        yield calls


def _output(module: str, x: Any, network: Any) -> Output | None:
    """None if the layout cannot be told. The image was square, so two equal axes are its sides."""
    if not isinstance(x, Tensor) or len(x) != 2:
        return None
    if x.ndim == 2:
        return Output(module, "vector", x.shape[1])
    if x.ndim == 3:
        class_tokens = x.shape[1] - math.isqrt(x.shape[1]) ** 2
        return Output(module, "tokens", x.shape[2], class_tokens) if class_tokens <= 8 else None
    if x.ndim != 4:
        return None
    last = getattr(network, "output_fmt", "NCHW") == "NHWC"
    if x.shape[1] == x.shape[2] and (last or x.shape[2] != x.shape[3]):
        return Output(module, "channels_last", x.shape[3])
    return Output(module, "channels_first", x.shape[1]) if x.shape[2] == x.shape[3] else None
