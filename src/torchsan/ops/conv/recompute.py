"""Run a tile again in backward, and refuse a backward that would differentiate another function."""

from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.checkpoint import checkpoint, set_checkpoint_early_stop

from torchsan.trace.introspection import overwrites_what_it_saves

KernelFn = Callable[[Tensor, Tensor], Tensor]
Tile = Callable[[Tensor, Tensor, KernelFn], Tensor]
_SCRIPTS = torch.jit.ScriptModule, torch.jit.ScriptFunction  # no mode sees their calls

CHANGED = (
    "kernel_fn no longer computes what it did in forward, and backward has to run it again. "
    "Change its settings after backward, bind a loop's variable as in `lambda x, w, t=t: ...`, "
    "and keep its tensors as parameters or buffers of a module."
)


class Recomputed:
    """Runs the tiles of one convolution, and keeps only their inputs for backward.

    A checkpoint does not notice a write to what its function has saved, and gives a wrong gradient. So a kernel
    function that does that runs without one, and meets PyTorch's own check.
    """

    def __init__(self, tile: Tile) -> None:
        self._tile = tile
        self._overwrites: bool | None = None

    def __call__(self, x: Tensor, filters: Tensor, kernel_fn: KernelFn) -> Tensor:
        if not self._overwrites:
            result, has_written = _checkpointed(self._tile, x, filters, kernel_fn)
            if has_written and self._overwrites is None:
                self._overwrites = overwrites_what_it_saves(lambda: self._tile(x, filters, kernel_fn))
            if not self._overwrites:
                return result
        return self._tile(x, filters, kernel_fn)


def _checkpointed(tile: Tile, x: Tensor, filters: Tensor, kernel_fn: KernelFn) -> tuple[Tensor, bool]:
    """The tile's result, and whether the kernel function may have written in place."""
    swappable = isinstance(kernel_fn, torch.nn.Module) and not isinstance(kernel_fn, torch.jit.ScriptModule)
    module = cast(torch.nn.Module, kernel_fn) if swappable else None
    state = {} if module is None else dict(module.named_parameters()) | dict(module.named_buffers())
    first_run: list[_Fingerprint] = []

    def run(x: Tensor, filters: Tensor, *tensors: Tensor) -> Tensor:
        fingerprint = _Fingerprint()

        def function(x: Tensor, w: Tensor) -> Any:
            with fingerprint:
                if first_run and module is not None and state:  # with the tensors of then, even after `functional_call`
                    return torch.func.functional_call(module, dict(zip(state, tensors, strict=True)), (x, w))
                return kernel_fn(x, w)

        result = tile(x, filters, function)
        if result.requires_grad:
            fingerprint.add_result(result.detach())
            if not first_run:
                first_run.append(fingerprint)
            elif fingerprint.differs_from(first_run[0]):
                raise RuntimeError(CHANGED)
        return result

    with set_checkpoint_early_stop(False):
        result: Tensor = checkpoint(run, x, filters, *state.values(), use_reentrant=False)
    return result, bool(first_run) and (first_run[0].has_written or isinstance(kernel_fn, _SCRIPTS))


class _Fingerprint(TorchFunctionMode):
    """Sums of a tile's result, and the single numbers that went into it.

    The result alone would miss a setting that moves only the gradient, as a straight-through estimator's does.
    """

    def __init__(self) -> None:
        super().__init__()
        self.has_written = False
        self._numbers: list[str] = []  # as text, so that NaN equals itself
        self._values: list[Tensor] = []  # not read before backward, since that would wait for the device

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        self.has_written |= result is None or any(result is each for each in (*args[:1], *kwargs.values()))
        # Fewer dimensions than a tile has: the function's own affairs, such as filling a cache on its first call.
        if not torch.compiler.is_compiling() and isinstance(result, Tensor) and result.ndim >= 3:
            for value in (*args, *kwargs.values()):
                if isinstance(value, (int, float, complex)):
                    self._numbers.append(repr(value))
                elif isinstance(value, Tensor) and value.numel() == 1:
                    self._values.append(_wide(value.detach()).reshape(1).expand(2))
        return result

    def add_result(self, result: Tensor) -> None:
        values, dims = _wide(result), [0, *range(2, result.ndim)]
        self._values.append(torch.stack([values.sum(dims), values.abs().sum(dims)]))

    def differs_from(self, other: "_Fingerprint") -> bool:
        if self._numbers != other._numbers or len(self._values) != len(other._values):
            return True
        return any(
            ((ours - theirs).abs() > 64 * torch.finfo(ours.dtype).eps * ours[1].abs()).any()
            for ours, theirs in zip(self._values, other._values, strict=True)
        )


def _wide(values: Tensor) -> Tensor:
    return values.to(torch.promote_types(values.dtype, torch.float32)).nan_to_num(0, 0, 0)
