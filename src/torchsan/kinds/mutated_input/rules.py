"""Decides from the source who else holds a written tensor, and does not expect the write.

Most writes to a shared tensor are meant. What gives a mistake away is code that treats one tensor as two values:

    second_names.py     `labels = ids; labels[pad] = -100`, and both are used afterwards
    slices.py           `first = x[0]; x[0] = y`, and `first` is used afterwards
    containers.py       `states.append(h); h += f(h)`, and both are used afterwards
    arguments.py        `y = f(x)`, where `f` writes to its argument and goes on with it, and `x` is used afterwards
    stored_values.py    the tensor is an optimizer's state, a cached result or a default, and is written as a temporary

The rules only name suspects. `run` and `check` then wait for a read by way of the suspect.
"""

from __future__ import annotations

from torchsan.kinds.mutated_input.arguments import givers
from torchsan.kinds.mutated_input.containers import earlier_keepers, shallow_originals
from torchsan.kinds.mutated_input.levels import Level
from torchsan.kinds.mutated_input.second_names import second_names, slots_used_beside
from torchsan.kinds.mutated_input.slices import overwritten_slices, returned_beside_a_slice
from torchsan.kinds.mutated_input.stored_values import stored_values
from torchsan.kinds.mutated_input.victims import Victim
from torchsan.syntax.nodes import scope_of

_FOR_ANY_WRITE = (shallow_originals, overwritten_slices)
_IF_THE_FUNCTION_GOES_ON = (
    second_names,
    slots_used_beside,
    returned_beside_a_slice,
    earlier_keepers,
    givers,
    stored_values,
)


def victims_of(level: Level) -> list[Victim]:
    if not level.function.is_users:
        return []
    rules = _FOR_ANY_WRITE + (_IF_THE_FUNCTION_GOES_ON if level.goes_on else ())
    found = [each for rule in rules for each in rule(level) if each.readers or each.is_weight]
    is_announced = any(map(_says_that_it_writes, level.callees()))
    return [each for each in found if not (each.is_hint and is_announced)]


def _says_that_it_writes(level: Level) -> bool:
    """By PyTorch's convention of a last underscore."""
    name: str = getattr(scope_of(level.node), "name", "")
    return name.endswith("_") and not name.endswith("__")
