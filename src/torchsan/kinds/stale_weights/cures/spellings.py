"""Finds the expressions by which a running function could name modules, weights and optimizers."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import islice
from types import FrameType

from torch import Tensor, nn
from torch.optim import Optimizer

from torchsan.kinds.stale_weights.cures.training_log import Spelling
from torchsan.trace.variables import attributes_of, entries_in, variables_of

_DEEPEST, _MOST_VALUES, _MOST_ITEMS = 3, 2000, 8


def spellings_in(frame: FrameType, number_of: Callable[[Tensor], int]) -> list[Spelling]:
    """The shortest come first, and among those the function's own variables."""
    code, variables = frame.f_code, variables_of(frame)
    hidden = {*variables, *code.co_varnames, *code.co_cellvars}
    variables |= {name: value for name, value in frame.f_globals.items() if name not in hidden}
    variables = {name: value for name, value in variables.items() if name.isidentifier() and name[0] != "_"}
    queue = [(name, value, 1) for name, value in variables.items()]
    found = []
    for text, value, depth in islice(queue, _MOST_VALUES):
        if spelling := _spelling_of(text, value, number_of):
            found.append(spelling)
        if depth < _DEEPEST and not issubclass(type(value), Tensor | Optimizer):
            queue += [(text + suffix, part, depth + 1) for suffix, part in _parts(value, variables)]
    return found


def _spelling_of(text: str, value: object, number_of: Callable[[Tensor], int]) -> Spelling | None:
    if not issubclass(type(value), nn.Module | Optimizer | Tensor):  # `isinstance` may run the program's code
        return None
    weights: list[Tensor]
    if isinstance(value, nn.Module):
        weights, spelling = list(nn.Module.parameters(value)), Spelling(text, "module", frozenset(), False)
    elif isinstance(value, Optimizer):
        weights = [weight for group in value.param_groups for weight in group["params"]]
        spelling = Spelling(text, "optimizer", frozenset(), False)
    else:
        assert isinstance(value, Tensor)
        weights, spelling = [value] if value.is_leaf else [], Spelling(text, "tensor", frozenset(), False)
    trained = frozenset(number_of(each) for each in weights if each.requires_grad)
    return spelling._replace(weights=trained, has_frozen=len(trained) < len(weights)) if trained else None


def _parts(value: object, variables: dict[str, object]) -> Iterator[tuple[str, object]]:
    """Attributes and items. An item is spelt with its key, and with each variable that holds that key."""
    items = entries_in(value, _MOST_ITEMS)
    if issubclass(type(value), nn.ModuleList | nn.ModuleDict):
        children = nn.Module.named_children(value)  # type: ignore[arg-type]
        items = [(int(name) if name.isdecimal() else name, child) for name, child in children]
    elif not callable(value) or issubclass(type(value), nn.Module):
        attributes = attributes_of(value).items()
        yield from ((f".{name}", part) for name, part in attributes if str(name).isidentifier() and name[0] != "_")
    for key, item in items:
        if type(key) in (int, str) and type(item).__module__ != "builtins":
            yield (f'["{key}"]' if type(key) is str and key.isidentifier() else f"[{key!r}]"), item
            holders = (name for name, each in variables.items() if type(each) is type(key) and each == key)
            yield from ((f"[{name}]", item) for name in holders)
