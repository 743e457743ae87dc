"""What a family of backbones declares about itself. Nothing else asks which family it is."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from torch import Tensor

from nlvideo.errors import UserError

if TYPE_CHECKING:
    from nlvideo.models.classifier import Classifier
    from nlvideo.models.spec import ModelSpec

FAMILIES: dict[str, type["Backbone"]] = {}


@dataclass(frozen=True, kw_only=True)
class Backbone(ABC):
    """A description without weights. Its fields are stored in weights files, so they are plain."""

    family: ClassVar[str]
    name: str

    def __init_subclass__(cls, family: str) -> None:
        cls.family, FAMILIES[family] = family, cls

    @classmethod
    @abstractmethod
    def names(cls) -> list[str]:
        """What `model=` accepts, for messages."""

    @classmethod
    @abstractmethod
    def find(cls, name: str) -> Self | None:
        """The backbone that `model=name` means, if it is of this family."""

    @property
    @abstractmethod
    def layers(self) -> list[str]:
        """The modules that run one after the other. Each takes and gives (B, C, T, H, W)."""

    @property
    @abstractmethod
    def stages(self) -> dict[str, str]:
        """The names that `train.freeze` and `nl.at` take, each with the layer that ends it."""

    @abstractmethod
    def build(self, spec: "ModelSpec") -> "Classifier":
        """The network with random weights, and as yet without blocks."""

    def placements(self) -> dict[str, list[str]]:
        """The places for blocks that have a name."""
        named = {stage: [layer] for stage, layer in self.stages.items()}
        return named | {"one": self.layers[-2:-1], "last": self.layers[-1:]}

    def accepts_site(self, site: str) -> bool:
        return site in self.layers

    def groups_frames_at(self, site: str) -> bool:
        """Whether `nl.group_frames` applies to a block there."""
        return True

    def defaults(self) -> dict[str, Any]:
        """The keys whose defaults differ for this backbone: its preprocessing and its weights."""
        return {"init": "pretrained", "nl.at": "one"}

    @property
    def fixed_frames(self) -> int | None:
        """The length of a clip, if the network takes no other."""
        return None

    @property
    def fixed_side(self) -> int | None:
        """The side of a square frame, if the network takes no other."""
        return None

    @property
    def stem_name(self) -> str | None:
        return None

    def with_stem(self, stem: str) -> Self:
        raise UserError(f"stem={stem} does not apply to {self.name}. Use stem=null.")

    def kinetics_checkpoint(self, *, with_blocks: bool) -> str | None:
        """The published checkpoint that `init=kinetics` means. It must allow commercial use."""
        return None

    @property
    def own_starts(self) -> tuple[str, ...]:
        """The values of `init` that mean the weights of `download`."""
        return ()

    def download(self) -> Path:
        """Fill the cache with the backbone's own weights."""
        raise UserError(f"{self.name} has no weights of its own to download.")

    def pretrained(self, spec: "ModelSpec") -> "Classifier":
        """The network with the weights of `download`, and as yet without blocks."""
        raise NotImplementedError

    def adopt(self, tensors: dict[str, Tensor], source: Path) -> dict[str, Tensor]:
        """Tensors that have the names which the backbone's own library gives them, under ours."""
        raise UserError(f"{source} was not written by nlvideo. Convert it with `nlvideo import`.")
