"""The network that a step runs: compiled where that works, is right and is faster; else eager."""

import time
from collections.abc import Callable
from statistics import median
from types import FunctionType
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from nlvideo.errors import first_line
from nlvideo.events import tell, warn
from nlvideo.models.classifier import Classifier

Mode = bool | Literal["auto"]
Features = Callable[[Tensor], Tensor]
# One forward and backward pass with no effect on the run: it gives the loss and the gradients.
Trial = Callable[[], tuple[Tensor, list[Tensor]]]
_WORTH_COMPILING = 10_000  # passes; compiling takes a minute or two
_TIMED = 5  # passes of each kind


class _Tolerance(NamedTuple):
    """Shares of the eager result. Fused kernels round at other places than separate ones."""

    loss: float
    gradients: float


_FULL, _HALF = _Tolerance(0.002, 0.05), _Tolerance(0.03, 0.3)


def compile_mode(typed: Mode | None, device: torch.device, passes: int) -> Mode:
    if typed is None:
        return "auto" if device.type == "cuda" and passes >= _WORTH_COMPILING else False
    return typed


class Network(nn.Module):
    def __init__(self, model: Classifier, turn: int) -> None:
        """Its inputs enter the model at this `turn`."""
        super().__init__()
        self.model = model
        self.mode: Mode = False
        self._turn, self._said = turn, ""
        self._chosen: dict[torch.Size, Features] = {}  # by the input's shape
        self._compiled: Features | None = None

    def forward(self, x: Tensor) -> Tensor:
        return self.model.logits(self._chosen.get(x.shape, self._eager)(x))

    def has_met(self, x: Tensor) -> bool:
        return not self.mode or x.shape in self._chosen

    def choose(self, x: Tensor, trial: Trial, dtype: torch.dtype) -> None:
        """Decide how inputs of this shape will run. It is where all compiling happens."""

        def run(features: Features) -> tuple[Tensor, list[Tensor]]:
            self._chosen[x.shape] = features
            return trial()

        chosen: Features = self._eager
        expected = run(chosen)
        tolerance = _FULL if dtype == torch.float32 else _HALF
        try:
            compiled = self._compiled = self._compiled or self._compile()
            found = run(compiled)
        except Exception as error:  # the same pass has just run eagerly, so it is the compiler's
            self._say(
                warn, f"Compiling failed ({first_line(error)}), so training goes on without it."
            )
            self.mode = False
        else:
            if self.mode is True:
                chosen = compiled
            elif difference := _difference(expected, found, tolerance):
                self._say(
                    warn, f"Compiling changes the {difference}, so training goes on without it."
                )
            else:
                chosen = self._faster(compiled, run, x.device)
        self._chosen[x.shape] = chosen

    def _eager(self, x: Tensor) -> Tensor:
        return self.model.features(x, self._turn)

    def _compile(self) -> Features:
        model, turn = self.model, self._turn

        def features(x: Tensor) -> Tensor:
            return model.features(x, turn)

        # torch gives up on a piece of code after eight compilations, so each model has its own.
        own = FunctionType(features.__code__.replace(), globals(), closure=features.__closure__)
        return torch.compile(own, dynamic=False, options={"fallback_random": True})

    def _faster(
        self, compiled: Features, run: Callable[[Features], object], device: torch.device
    ) -> Features:
        def seconds(features: Features) -> float:
            started = time.perf_counter()
            run(features)
            if device.type == "cuda":
                torch.cuda.synchronize(device)
            return time.perf_counter() - started

        rounds = [(seconds(self._eager), seconds(compiled)) for _ in range(_TIMED)]
        slow, fast = (1000 * median(times) for times in zip(*rounds, strict=True))
        verdict = "compiled" if fast < slow else "eager"
        times = f"a pass takes {fast:.0f} ms compiled and {slow:.0f} ms eager, with equal gradients"
        self._say(tell, f"Training runs {verdict}: {times}.")
        return compiled if fast < slow else self._eager

    def _say(self, say: Callable[[str], None], text: str) -> None:
        """Once, unless another shape of input gets another verdict."""
        if (verdict := " ".join(text.split()[:3])) != self._said:
            self._said = verdict
            say(text)


def _difference(
    expected: tuple[Tensor, list[Tensor]], found: tuple[Tensor, list[Tensor]], tolerance: _Tolerance
) -> str | None:
    norm = nn.utils.get_total_norm
    errors = {
        "loss": (found[0] - expected[0]).abs() / expected[0].abs().clamp(min=1e-6),
        "gradients": norm([a - b for a, b in zip(found[1], expected[1], strict=True)])
        / norm(expected[1]).clamp(min=1e-12),
    }
    for name, error in errors.items():
        if not error <= getattr(tolerance, name):
            return f"{name} by {float(error):.1%}"
    return None
