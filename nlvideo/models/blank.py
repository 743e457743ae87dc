"""Build a network without drawing the weights that are about to be replaced."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

_DRAWS = {
    Tensor.normal_,
    Tensor.uniform_,
    nn.init.normal_,
    nn.init.uniform_,
    nn.init.kaiming_uniform_,
}


class blank_weights(TorchFunctionMode):
    """Within it, on this thread, random weights are zeros. A large network saves seconds."""

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        arguments: tuple[Any, ...] = (),
        keywords: dict[str, Any] | None = None,
    ) -> Any:
        keywords = keywords or {}
        if function not in _DRAWS:
            return function(*arguments, **keywords)
        tensor = arguments[0] if arguments else keywords["tensor"]
        tensor.detach().zero_()
        return tensor
