"""Run each candidate once for its behaviour, once for its memory and operators, and many times for its speed."""

import contextlib
import gc
import inspect
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils.benchmark import Measurement, TaskSpec, timer

from torchsan.profiling import values
from torchsan.profiling.comparison import Comparison, Row
from torchsan.profiling.values import Leaves
from torchsan.trace.introspection import profiled_events

Function = Callable[..., Any]
Inputs = Callable[[], tuple[Any, ...]]

_LEAST_ROUNDS = 5
_MOST_ROUNDS = 1000


def compare(
    candidates: Mapping[str, Function],
    setup: Callable[[], Any] | None = None,
    *,
    seconds: float = 2.0,
    rounds: int | None = None,
    rtol: float | None = None,
    atol: float | None = None,
) -> Comparison:
    """Measure several ways to compute one thing, and check them against the first.

        >>> table = compare({"sum": sum, "stack": lambda ts: torch.stack(ts).sum(0)},
        ...                 setup=lambda: [torch.randn(5, 5) for _ in range(100)], rounds=5)
        >>> table["stack"].agrees, table["stack"].calls
        (True, 2)

    `setup` makes the argument, or a tuple of arguments. Every call gets the same values in new memory, so a
    candidate may overwrite them. The candidates take turns for about `seconds`, or for exactly `rounds` rounds.
    `rtol` and `atol` replace the tolerance, which otherwise follows the dtype and the size of the values.
    """
    _check(candidates, setup, seconds, rounds)
    inputs = values.fresh_inputs(setup)
    reference = None
    facts: dict[str, dict[str, Any]] = {}
    for name, function in candidates.items():
        try:
            seen = _observe(function, inputs())
            footprint = _profile(function, inputs())
        except Exception as error:
            if reference is None:
                error.add_note(f"compare: this came from {name!r}, the candidate that the others are checked against")
                raise
            facts[name] = {"error": f"{type(error).__name__}: {error}"}
            continue
        reference = reference or seen
        facts[name] = footprint | _verdicts(seen, reference, rtol, atol)
    working = {name: function for name, function in candidates.items() if "error" not in facts[name]}
    for name, times in _time(working, inputs, seconds, rounds).items():
        measurement = Measurement(1, times, TaskSpec(stmt=name, setup=""))
        facts[name] |= {"median": measurement.median, "spread": measurement.iqr, "times": tuple(times)}
    return Comparison(tuple(Row(name, **fields) for name, fields in facts.items()))


def _check(candidates: Any, setup: Any, seconds: float, rounds: int | None) -> None:
    if not isinstance(candidates, Mapping):
        raise TypeError(f"compare: candidates must map names to functions, not be a {type(candidates).__name__}")
    if not candidates:
        raise ValueError("compare: candidates is empty")
    for name, function in candidates.items():
        if not callable(function):
            raise TypeError(f"compare: candidates[{name!r}] must be a function, not {type(function).__name__}")
    if setup is not None and not callable(setup):
        raise TypeError(f"compare: setup must be a function that makes the inputs, not {type(setup).__name__}")
    if rounds is not None and (not isinstance(rounds, int) or rounds < 1):
        raise ValueError(f"compare: rounds must be a positive integer, not {rounds!r}")
    if not seconds >= 0:
        raise ValueError(f"compare: seconds must not be negative, but is {seconds!r}")


@dataclass
class _Behaviour:
    """What one call of a candidate did: its result, its gradients, and the inputs that it changed."""

    result: Leaves
    gradients: Leaves | None  # by input; None where no input requires grad
    gradient_error: str | None
    changed: tuple[str, ...]


def _observe(function: Function, arguments: tuple[Any, ...]) -> _Behaviour:
    names = _parameter_names(function, len(arguments))
    inputs = values.leaves(arguments)
    before = values.copies(inputs)
    trainable = {path: t for path, t in inputs.items() if isinstance(t, Tensor) and t.requires_grad}
    # Taken now, since a write in place moves a tensor to a later node.
    edges = [torch.autograd.graph.get_gradient_edge(t) for t in trainable.values() if torch.is_grad_enabled()]
    with values.same_randomness():
        outcome = result = values.leaves(function(*arguments))

    def spelled(path: str) -> str:
        place, _, rest = path[1:].partition("]")
        return names[int(place)] + rest

    after = values.leaves(arguments)
    changed = [
        p for p in before | after if p not in before or p not in after or not values.identical(after[p], before[p])
    ]
    if list(result) == [""] and result[""] is None:  # it works in place, so what it leaves behind is its result
        outcome = {f"in input {path}": value for path, value in after.items()}
        result = {path: t for path, t in after.items() if path in changed and isinstance(t, Tensor) and not t.is_leaf}
    seen = _Behaviour(values.copies(outcome), None, None, tuple(map(spelled, changed)))
    if edges:
        try:
            seen.gradients = _gradients(result, trainable, edges, before)
        except RuntimeError as error:
            seen.gradient_error = f"backward raised: {str(error).partition(':')[0]}"
    return seen


def _gradients(result: Leaves, trainable: dict[str, Tensor], edges: list[Any], before: Leaves) -> Leaves:
    left = [tensor.grad if tensor.is_leaf else None for tensor in trainable.values()]
    outputs = [value for value in result.values() if isinstance(value, Tensor) and value.requires_grad]
    found: Any = left  # from a candidate that calls backward itself
    if outputs:
        # Random weights, since a plain sum would hide a permutation.
        generator = torch.Generator().manual_seed(0)
        weights = [
            torch.randn(out.shape, generator=generator, device="cpu").to(out.device, out.dtype) for out in outputs
        ]
        try:
            found = torch.autograd.grad(outputs, edges, weights, allow_unused=True)
        except RuntimeError:
            if all(grad is None for grad in left):
                raise
    return {
        f"input {path}": torch.zeros_like(before[path]) if grad is None else grad
        for path, grad in zip(trainable, found, strict=True)
    }


def _parameter_names(function: Function, count: int) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return [f"args[{place}]" for place in range(count)]
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return names + [f"args[{place}]" for place in range(count - len(names))]


def _verdicts(seen: _Behaviour, reference: _Behaviour, rtol: float | None, atol: float | None) -> dict[str, Any]:
    mismatch = values.difference(seen.result, reference.result, rtol, atol)
    notes = [f"result {mismatch}"] if mismatch else []
    gradients_agree = None
    if seen.gradient_error:
        gradients_agree = False
        notes.append(seen.gradient_error)
    elif seen.gradients is not None and reference.gradients is not None:
        gradient_mismatch = values.difference(seen.gradients, reference.gradients, rtol, atol)
        gradients_agree = gradient_mismatch is None
        if gradient_mismatch:
            notes.append(f"gradient of {gradient_mismatch}")
    agrees = mismatch is None
    return {"agrees": agrees, "gradients_agree": gradients_agree, "changed": seen.changed, "notes": tuple(notes)}


def _profile(function: Function, arguments: tuple[Any, ...]) -> dict[str, Any]:
    activities = [torch.profiler.ProfilerActivity.CPU]  # memory events cover every device
    with (
        values.same_randomness(),
        _quiet_profiler(),
        torch.profiler.profile(activities=activities, profile_memory=True, acc_events=True) as profile,
    ):
        result = function(*arguments)
    del result
    events = sorted(profiled_events(profile), key=lambda event: (event.start_ns, -event.duration_ns))
    allocated = held = peak = 0
    operators: Counter[str] = Counter()
    busy_until: dict[int, int] = {}
    for event in events:
        name, thread = event.name, event.thread
        if event.allocated is not None:
            allocated += max(event.allocated, 0)
            held += event.allocated
            peak = max(peak, held)
        elif _is_operator(name) and event.start_ns >= busy_until.get(thread, 0):  # not within another operator
            busy_until[thread] = event.start_ns + event.duration_ns
            operators[name.removeprefix("aten::")] += 1
    return {"allocated": allocated, "peak": peak, "operators": dict(operators.most_common())}


@contextlib.contextmanager
def _quiet_profiler() -> Iterator[None]:
    """Kineto otherwise logs every start and stop to stderr."""
    with contextlib.ExitStack() as stack:
        if "KINETO_LOG_LEVEL" not in os.environ:
            os.environ["KINETO_LOG_LEVEL"] = "6"
            stack.callback(os.environ.pop, "KINETO_LOG_LEVEL")
        yield


def _is_operator(name: str) -> bool:
    return name.count("::") == 1 and name.replace("::", "_").isidentifier()


def _time(
    candidates: Mapping[str, Function], inputs: Inputs, seconds: float, rounds: int | None
) -> dict[str, list[float]]:
    names = list(candidates)
    times: dict[str, list[float]] = {name: [] for name in names}
    deadline = time.perf_counter() + seconds
    with values.same_randomness():
        for turn in range(rounds or _MOST_ROUNDS):
            if rounds is None and turn >= _LEAST_ROUNDS and time.perf_counter() > deadline:
                break
            first = turn % len(names)  # nobody always follows the same neighbour
            for name in names[first:] + names[:first]:
                times[name].append(_clock(candidates[name], inputs()))
    return times


def _clock(function: Function, arguments: tuple[Any, ...]) -> float:
    collecting = gc.isenabled()
    gc.disable()
    try:
        start = timer()  # waits for the accelerator
        result = function(*arguments)
        elapsed: float = timer() - start
        del result
        return elapsed
    finally:
        if collecting:
            gc.enable()
