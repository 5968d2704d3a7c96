"""Learn what a kernel function computes, by running it and its derivative on a few elements.

This happens on every call, since a function can change without a sign: a schedule lowers its temperature, or
`functional_call` swaps its parameters. Such numbers reach the compiled loop as arguments, so one loop serves all.

Two modes cooperate. `ScalarSwap` sees the user's calls and replaces the tensors that do not come from x or w.
`_Recorder` sees ATen operators, those of autograd too, and writes the tape.
"""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction
from torch.overrides import TorchFunctionMode

from torchsan.ops.eager import describe, is_plain
from torchsan.ops.fused import NotFusable
from torchsan.ops.fused.expression import Expr, argument, lift
from torchsan.ops.fused.operators import operators
from torchsan.trace import introspection
from torchsan.trace.introspection import tree_leaves, tree_map_only

_SHAPE = (2, 3)
_COMPILED_IN = frozenset({0, 0.5, 1, 2, math.inf})  # and their negatives; these simplify the arithmetic
_EXACT_ON_INTEGERS = frozenset({"add", "sub", "rsub", "mul", "neg", "where"})  # as in `(x > 0) * 2 - 1`
_CONSTANTS = frozenset({"new_zeros", "new_ones", "new_full"})  # these take only a dtype and a device from x
_HARMLESS = frozenset({"dtype", "device", "layout", "is_cpu", "is_cuda", "is_floating_point", "is_complex"})


class Ref(NamedTuple):
    """A value on the tape: `x`, `w`, `grad`, a `step`, a `scalar` tensor, or a `number` or `constant` of Python's."""

    kind: str
    place: float = 0


class Step(NamedTuple):
    """One operator call on the tape. Its arguments refer to earlier values by `Ref`."""

    operator: str
    args: tuple[Any, ...]
    kwargs: tuple[tuple[str, Any], ...]
    is_bool: bool


class Tape(NamedTuple):
    """All that decides the compiled code."""

    dtype: torch.dtype
    steps: tuple[Step, ...]
    value: Ref
    gradients: tuple[Ref, ...]  # for x, w and each scalar that requires grad; none without grad mode
    scalar_count: int
    number_count: int


class Trace(NamedTuple):
    """A traced kernel function: its tape, and the values that this call passes to the compiled code."""

    tape: Tape
    scalars: list[Tensor]  # of no dimensions, with their graphs
    numbers: list[float]
    forward: tuple[Any, ...]  # equal for two traces that compute the same from x, w and the scalars
    has_custom_backward: bool  # which is Python code too, and may read other values by the time that backward runs


def trace(kernel_fn: Callable[[Tensor, Tensor], Tensor], dtype: torch.dtype) -> Trace:
    """Trace `kernel_fn`, and under grad mode its derivative. Raises NotFusable."""
    recorder, differentiate = _Recorder(dtype), torch.is_grad_enabled()
    try:
        # So that tracing does not disturb an enclosing checkpoint, and nothing copies a tensor unseen by the recorder.
        # A real thread would not do: the function may read a `threading.local`.
        with introspection.as_on_a_new_thread():
            result = recorder.run(kernel_fn, differentiate)
    except Exception as error:  # if it is the user's, the tiled path raises it again
        raise NotFusable(recorder.refusal or f"tracing kernel_fn raised {type(error).__name__}: {error}") from None
    if recorder.refusal:  # and the kernel function caught it
        raise NotFusable(recorder.refusal)
    lower(result.tape)
    return result


class ScalarSwap(TorchFunctionMode):
    """Replaces each tensor that meets a value derived from `sources`, without being one, by `swap(tensor)`.

    What a kernel function computes from its parameters alone runs as usual, under autograd, outside the loops.
    """

    def __init__(
        self, sources: Iterable[Tensor], swap: Callable[[Tensor], Tensor], on_read: Callable[[str], None] | None = None
    ) -> None:
        super().__init__()
        self._derived = {source.untyped_storage() for source in sources}
        self._swap = swap
        self._on_read = on_read

    def _is_derived(self, value: object) -> bool:
        return isinstance(value, Tensor) and is_plain(value) and value.untyped_storage() in self._derived

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not any(map(self._is_derived, tree_leaves((args, kwargs)))):
            return func(*args, **(kwargs or {}))
        args, kwargs = tree_map_only(Tensor, lambda t: t if self._is_derived(t) else self._swap(t), (args, kwargs))
        result = func(*args, **(kwargs or {}))
        tensors = [value for value in tree_leaves(result) if isinstance(value, Tensor)]
        self._derived.update(tensor.untyped_storage() for tensor in tensors)
        if self._on_read and not tensors:
            self._on_read(func.__self__.__name__ if func.__name__ == "__get__" else func.__name__)
        return result


class _Recorder(introspection.UncompiledDispatchMode):
    """A dispatch mode that writes each operator that a kernel function and its derivative call onto a tape."""

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.refusal: str | None = None
        self._dtype = dtype
        self._who = "kernel_fn"
        # By storage: all values have one shape, so this follows aliases, saved tensors and in-place writes.
        self._refs: dict[torch.UntypedStorage, Ref] = {}
        self._steps: list[Step] = []
        self._numbers: list[float] = []
        self._scalars: list[Tensor] = []
        self._leaves: list[Tensor] = []
        self._has_custom_backward = False

    def run(self, kernel_fn: Callable[[Tensor, Tensor], Tensor], differentiate: bool) -> Trace:
        x, w = self._stand_in(Ref("x"), differentiate), self._stand_in(Ref("w"), differentiate)
        with torch.set_grad_enabled(differentiate), self, ScalarSwap([x, w], self._swap, self._on_read):
            result = kernel_fn(x, w)
        if not isinstance(result, Tensor) or result.shape != _SHAPE or not self._is_traced(result):
            raise self._refuse("does not return an elementwise function of x and w")
        value = self._ref(result)
        forward = (tuple(self._steps), tuple(self._numbers), value)
        gradients = self._differentiate(result) if differentiate else ()
        if not all(storage.resizable() for storage in self._refs):  # the mark that `.numpy()` leaves
            raise self._refuse("computes with NumPy")
        tape = Tape(self._dtype, tuple(self._steps), value, gradients, len(self._scalars), len(self._numbers))
        return Trace(tape, self._scalars, self._numbers, forward, self._has_custom_backward)

    def _differentiate(self, result: Tensor) -> tuple[Ref, ...]:
        if not result.requires_grad:
            return (Ref("constant", 0),) * len(self._leaves)
        self._check_leaves(result)
        self._who = "the derivative of kernel_fn"
        grad = self._stand_in(Ref("grad"), False)
        with self:
            found = introspection.gradients_of(result, self._leaves, grad)
        return tuple(Ref("constant", 0) if gradient is None else self._ref(gradient) for gradient in found)

    def _check_leaves(self, result: Tensor) -> None:
        """`Function.apply` takes its arguments past ScalarSwap, and their gradients would be lost."""
        ours = {id(leaf) for leaf in self._leaves}
        pending, seen = [result.grad_fn], set()
        while pending:
            node = pending.pop()
            if node is None or node in seen:
                continue
            seen.add(node)
            self._has_custom_backward |= isinstance(node, BackwardCFunction)
            if hasattr(node, "variable") and id(node.variable) not in ours:
                raise self._refuse("passes a tensor of its own that requires grad to an autograd.Function")
            pending += [earlier for earlier, _ in node.next_functions]

    def _stand_in(self, ref: Ref, requires_grad: bool) -> Tensor:
        tensor = torch.ones(_SHAPE, dtype=self._dtype, device="cpu", requires_grad=requires_grad)
        self._refs[tensor.untyped_storage()] = ref
        if requires_grad:
            self._leaves.append(tensor)
        return tensor

    def _swap(self, tensor: Tensor) -> Tensor:
        if (
            tensor.numel() != 1
            or not tensor.is_cpu
            or not is_plain(tensor)
            or tensor.is_complex()
            or tensor.dtype == torch.bool
        ):
            raise self._refuse(f"combines x or w with a tensor {describe(tensor)}, which is not one real number")
        scalar = tensor.reshape(()).to(self._dtype, copy=True)
        self._scalars.append(scalar)
        return self._stand_in(Ref("scalar", len(self._scalars) - 1), scalar.requires_grad)

    def _on_read(self, name: str) -> None:
        if name not in _HARMLESS:
            raise self._refuse(f"uses `{name}` of a tensor, so it may not be elementwise")

    def _refuse(self, what: str) -> NotFusable:
        self.refusal = self.refusal or f"{self._who} {what}"
        return NotFusable(self.refusal)

    def _is_traced(self, value: object) -> bool:
        return isinstance(value, Tensor) and is_plain(value) and value.untyped_storage() in self._refs

    def _ref(self, value: Any, is_exponent: bool = False) -> Any:
        if self._is_traced(value):
            return self._refs[value.untyped_storage()]
        if isinstance(value, Tensor):  # a constant within a derivative
            if value.numel() != 1:
                raise self._refuse(f"uses a tensor {describe(value)} that does not come from x and w")
            value = value.item()
        if isinstance(value, complex | list):
            raise self._refuse(f"passes a {type(value).__name__} to an operator")
        if not isinstance(value, int | float):
            return value
        plain = abs(value) in _COMPILED_IN or (is_exponent and value in range(-8, 9))
        if plain and repr(value) != "-0.0":
            return Ref("constant", float(value))
        self._numbers.append(float(value))
        return Ref("number", len(self._numbers) - 1)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = func.overloadpacket.__name__.removesuffix("_")
        if torch.Tag.nondeterministic_seeded in func.tags:
            raise self._refuse(f"draws random numbers in {name}")
        if self._who != "kernel_fn" and name in introspection.ZEROS_OPERATORS and tuple(args[0]) == _SHAPE:
            zeros = torch.zeros(*args, **kwargs)  # the derivative of something constant
            self._refs[zeros.untyped_storage()] = Ref("constant", 0)
            return zeros
        if self._who != "kernel_fn" and name == introspection.ANOMALY_CHECK_OPERATOR:
            return torch.zeros((), dtype=torch.bool, device="cpu")  # no NaNs, whatever the stand-ins gave
        if name in _CONSTANTS or not any(map(self._is_traced, tree_leaves((args, kwargs)))):
            return func(*args, **kwargs)
        if name in introspection.ALIAS_OPERATORS:
            result = func(*args, **kwargs)
            if result.shape != _SHAPE or result.dtype != args[0].dtype:
                raise self._refuse(f"changes a shape or a dtype in {name}")
            return result
        if func.namespace != "aten" or name not in operators(self._dtype):
            what = "reads a tensor's value" if name in introspection.ITEM_OPERATORS else f"calls {name}"
            raise self._refuse(f"{what}, which has no fused form")
        refs = tuple(self._ref(value, name == "pow" and place == 1) for place, value in enumerate(args))
        named = tuple((key, self._ref(value)) for key, value in kwargs.items() if key not in ("out", "grad_input"))
        result = returned = func(*args, **kwargs)
        if name == "log_sigmoid_forward":  # with a buffer for its derivative, which ours does without
            result, buffer = returned
            self._refs[buffer.untyped_storage()] = Ref("constant", 0)
        exact = result.dtype == torch.int64 and name in _EXACT_ON_INTEGERS
        if (
            result.shape != _SHAPE
            or not result.is_cpu
            or not (exact or result.dtype in (self._dtype, torch.float32, torch.bool))
        ):
            raise self._refuse(f"makes a tensor of another shape, dtype or device in {name}")
        self._refs[result.untyped_storage()] = Ref("step", len(self._steps))
        self._steps.append(Step(name, refs, named, result.dtype == torch.bool))
        return returned


@functools.lru_cache(maxsize=256)
def lower(tape: Tape) -> tuple[Expr, list[Expr]]:
    """The value and the gradients as expressions of x, w and the incoming gradient: arguments 0, 1 and 2."""
    values: list[Expr] = []

    def resolve(ref: Any) -> Any:
        match ref:
            case Ref("step", place):
                return values[int(place)]
            case Ref("scalar", place):
                return Expr("scalar", number=place)
            case Ref("number", place):
                return Expr("scalar", number=tape.scalar_count + place)
            case Ref("constant", number):
                return lift(number)
            case Ref(kind):
                return argument(("x", "w", "grad").index(kind))
        return ref

    for step in tape.steps:
        kwargs = {key: resolve(ref) for key, ref in step.kwargs}
        try:
            value = operators(tape.dtype)[step.operator](*map(resolve, step.args), **kwargs)
        except TypeError:
            value = None
        if value is None:
            raise NotFusable(f"kernel_fn calls {step.operator} with arguments that have no fused form")
        values.append(value.ne(0) if step.is_bool else value)
    return resolve(tape.value), [resolve(ref) for ref in tape.gradients]
