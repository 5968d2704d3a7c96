"""What a value holds, and what stays known of it after unseen code or one of two branches has run."""

from collections.abc import Iterator, Sequence

from torchsan.lint.values import (
    Const,
    DictValue,
    GraphNode,
    Instance,
    ListValue,
    Number,
    StateDict,
    Tensor,
    Value,
    integer,
)


def inside(value: Value, depth: int = 4) -> Iterator[Value]:
    """The value and all that it holds."""
    yield value
    if not depth:
        return
    if isinstance(value, ListValue):
        held = value.values
    elif isinstance(value, DictValue):
        held = list(value.entries.values())
    elif isinstance(value, Instance):
        held = [*value.attrs.values(), *(value.children.values if value.children else ())]
    else:
        return
    for member in held:
        yield from inside(member, depth - 1)


def tensors_in(values: Sequence[Value]) -> list[Tensor]:
    """The possible tensors among the values, and in their lists and dicts."""
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, ListValue | DictValue):
            found += [member for member in inside(value, 2) if isinstance(member, Tensor)]
    return found


def lose_track(value: Value) -> None:
    """Code that is not followed got the value, and may have read or filled it."""
    for member in (value,) if isinstance(value, Tensor) else inside(value):
        if isinstance(member, Tensor):
            for storage in (member.storage, *(weight.storage for weight in member.storage.members)):
                storage.unwritten, storage.copied, storage.has_escaped = None, None, True
        elif isinstance(member, StateDict):
            member.edited = True
        elif isinstance(member, ListValue) and not member.is_tuple:
            member.exact, member.values = False, [held for held in member.values if not is_backpropagated(held)]
        elif isinstance(member, Instance | DictValue):  # it may have been reset for the next step
            names = member.attrs if isinstance(member, Instance) else member.entries
            for name in [name for name, held in names.items() if is_backpropagated(held)]:
                names[name] = Tensor()


def is_backpropagated(value: Value) -> bool:
    """Whether it is a computed tensor, or a tuple of them, that a backward has been through."""
    if isinstance(value, ListValue) and value.is_tuple:
        return any(isinstance(member, Tensor) and is_backpropagated(member) for member in value.values)
    node = value.history.node if isinstance(value, Tensor) and not value.history.leaf else None
    return node is not None and node.passed is not None


def join(a: Value, b: Value) -> Value:
    """What is known of a value that is one of the two."""
    if a is b or (isinstance(a, Const) and isinstance(b, Const) and a.value is b.value):
        return a
    if isinstance(a, StateDict) and isinstance(b, StateDict) and a.module is b.module:
        return min(a, b, key=lambda state: state.moment)
    if isinstance(a, ListValue) and isinstance(b, ListValue) and a.exact and b.exact:
        is_flat = not any(isinstance(member, ListValue) for member in a.values)  # a list can hold itself
        if is_flat and len(a.values) == len(b.values):
            return ListValue(list(map(join, a.values, b.values)), is_tuple=a.is_tuple)
    lose_track(a)
    lose_track(b)
    if not (isinstance(a, Tensor) and isinstance(b, Tensor)):
        is_number = all(isinstance(value, Number) or integer(value) is not None for value in (a, b))
        return Number() if is_number else Tensor()
    either = Tensor(a.is_tensor and b.is_tensor)
    either.dtype = a.dtype if a.dtype == b.dtype else None
    either.made_by = a.made_by or b.made_by
    either.has_axes = a.has_axes and b.has_axes
    either.history.grad = a.history.grad if a.history.grad == b.history.grad else None
    first, second = a.history.node, b.history.node
    if first and second and not (first.leaf or second.leaf):
        outer = first.point if second.point.branch.lies_in(first.point.branch) else second.point
        either.history.node = GraphNode(outer, [first, second])
    return either
