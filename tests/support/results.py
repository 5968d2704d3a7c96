"""What a program computed, and whether two programs computed the same."""

import collections
import re
from dataclasses import dataclass

import numpy as np
import torch

_NUMBER = re.compile(r"(-?(?:\d+\.?\d*(?:e[-+]?\d+)?|\bnan\b|\binf\b))")
_NOT_PART_OF_A_VALUE = re.compile(r",\s*(grad_fn=<\w+>|requires_grad=True)|Parameter containing:|\s")
_MOST_DEPTH = 5


@dataclass
class Result:
    """What a program printed and raised, and the tensors that it left, as `tensors_in` gives them."""

    output: str
    error: str | None
    tensors: dict[str, object]


def tensors_in(names):
    """Each tensor, gradient and array that these globals reach, as nested lists, by a path such as `net.bias.grad`."""
    found = {}
    for name, value in names.items():
        if not name.startswith("__"):
            found.update(_tensors_under(name, value, _MOST_DEPTH))
    return found


def differences(actual, meant):
    """One line for each way in which two results differ by more than rounding.

    A tensor that only one of them has is no difference, since there are several ways to write what was meant.
    """
    lines = []
    if actual.error != meant.error:
        lines.append(f"raised {actual.error}, but meant: {meant.error}")
    if not _print_the_same(actual.output, meant.output):
        lines.append(f"printed {actual.output!r}, but meant: {meant.output!r}")
    for path, value in actual.tensors.items():
        if path in meant.tensors and not _are_close(value, meant.tensors[path], tolerance=1e-6):
            lines.append(f"{path} is {value!s:.200}, but meant: {meant.tensors[path]!s:.200}")
    return lines


def _tensors_under(path, value, depth):
    if isinstance(value, torch.Tensor):
        if not (value.is_meta or value.is_quantized):
            yield path, value.detach().to_dense().tolist()
            if value._base is None and value.is_leaf:  # a view that was written illegally raises when asked
                yield f"{path}.grad", None if value.grad is None else value.grad.to_dense().tolist()
    elif isinstance(value, np.ndarray):
        yield path, value.tolist()
    elif depth > 0:
        for name, part in _parts_of(value):
            yield from _tensors_under(path + name, part, depth - 1)


def _parts_of(value):
    if isinstance(value, torch.nn.Module):
        return [(f".{name}", part) for name, part in (*value.named_parameters(), *value.named_buffers())]
    if isinstance(value, dict):
        return [(f"[{key!r}]", part) for key, part in value.items() if isinstance(key, str | int)]
    if isinstance(value, list | tuple | collections.deque):
        return [(f"[{at}]", part) for at, part in enumerate(value)]
    if type(value).__module__ == "__main__":
        return [(f".{name}", part) for name, part in vars(value).items()]
    return []


def _print_the_same(first, second):
    # Splitting leaves the text at even positions, and the numbers at odd ones. A tensor prints four decimals.
    first, second = (_NUMBER.split(_NOT_PART_OF_A_VALUE.sub("", each)) for each in (first, second))
    return first[::2] == second[::2] and _are_close(first[1::2], second[1::2], tolerance=2e-4)


def _are_close(first, second, tolerance):
    if first is None or second is None:
        return first is second
    first, second = np.array(first, dtype=float), np.array(second, dtype=float)
    return first.shape == second.shape and np.allclose(first, second, rtol=1e-4, atol=tolerance, equal_nan=True)
