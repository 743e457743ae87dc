"""Add non-local blocks to any network, leaving its outputs and state-dict keys as they were."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Protocol, runtime_checkable

import torch
from torch import Tensor, nn

from nlvideo.errors import UserError, first_few, suggest
from nlvideo.nn.block import BlockOptions, NonLocalBlock

CHILD = "non_local"  # what a block is called, as the child of the module that it follows


@runtime_checkable
class KeepsItsBlocks(Protocol):
    """A network that records its blocks, so that it can be saved and loaded with them."""

    def add_blocks(self, blocks: dict[str, BlockOptions]) -> None: ...


def insert_non_local[Network: nn.Module](
    model: Network, after: str | Sequence[str], example: Tensor | tuple[Any, ...], **options: Any
) -> Network:
    """Add a block after each named module, in place. `options` go to `NonLocalBlock`.

    `example`, an input or a tuple of arguments, is run to learn each site's width, device and type.
    """
    sites = [after] if isinstance(after, str) else list(dict.fromkeys(after))
    if isinstance(model, KeepsItsBlocks):
        model.add_blocks(dict.fromkeys(sites, BlockOptions(**options)))
        return model
    blocks = {}
    for site, output in site_outputs(model, sites, example).items():
        require_free(site, model.get_submodule(site))
        block = NonLocalBlock(output.shape[1], **options).to(output.device, output.dtype).eval()
        block(output)  # refuses options that do not fit, while the model is still untouched
        blocks[site] = block
    for site, block in blocks.items():
        attach(model.get_submodule(site), block)
    return model


def attach(module: nn.Module, block: NonLocalBlock) -> None:
    """Run `block` on the output of `module`, as its child."""
    module.add_module(CHILD, block.train(module.training))
    if not isinstance(module, nn.Sequential):  # which runs its children by itself
        module.register_forward_hook(_run_block)


def blocks_of(model: nn.Module) -> dict[str, NonLocalBlock]:
    """A network's blocks, by the name of the module that each follows."""
    return {
        name.removesuffix(f".{CHILD}"): module
        for name, module in model.named_modules()
        if isinstance(module, NonLocalBlock)
    }


@torch.no_grad()
def site_outputs(
    model: nn.Module, sites: Sequence[str], example: Tensor | tuple[Any, ...]
) -> dict[str, Tensor]:
    """What each named module returns for `example`, if a block can follow it."""
    modules = {name: module for name, module in model.named_modules() if name}
    calls: dict[nn.Module, list[object]] = {}
    with ExitStack() as stack:
        for site in sites:
            _check_site(site, modules)
            calls[modules[site]] = []
            hook = modules[site].register_forward_hook(lambda m, _, y: calls[m].append(y))
            stack.callback(hook.remove)
        stack.enter_context(evaluating(model))
        model(*(example if isinstance(example, tuple) else (example,)))
    outputs = {}
    for site in sites:
        results = calls[modules[site]]
        if len(results) != 1:
            raise UserError(
                f"Cannot add a block after {site}: it runs {len(results)} times in a forward "
                "pass. Choose a module that runs once."
            )
        if not isinstance(output := results[0], Tensor) or output.ndim not in (3, 4, 5):
            raise UserError(
                f"Cannot add a block after {site}: it does not return one tensor of 3 to 5 "
                "dimensions. Choose a module that returns a feature map."
            )
        outputs[site] = output
    return outputs


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        yield
    finally:
        for module, training in modes:
            module.training = training


def require_free(site: str, module: nn.Module) -> None:
    if hasattr(module, CHILD):
        raise UserError(f"{site} already has a block after it. Choose another module.")
    if isinstance(module, nn.Sequential) and type(module).forward is not nn.Sequential.forward:
        raise UserError(
            f"Cannot add a block after {site}: it is a Sequential with its own forward, which "
            "may or may not run a new child. Name its last module, or the next one."
        )


def _check_site(site: str, modules: dict[str, nn.Module]) -> None:
    if site not in modules:
        raise UserError(
            f"Cannot add a block after {site}: there is no such module.{suggest(site, modules)} "
            f"Use a name from model.named_modules(): {first_few(modules)}."
        )


def _run_block(module: nn.Module, _: object, output: Tensor) -> Tensor:
    return getattr(module, CHILD)(output)
