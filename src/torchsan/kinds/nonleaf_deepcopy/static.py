"""Finds calls of `copy.deepcopy` that meet a tensor with a graph."""

import ast
from collections.abc import Iterator

from torchsan.kinds.nonleaf_deepcopy import KIND
from torchsan.lint.rule import Rule, related
from torchsan.lint.values import DictValue, Instance, ListValue, Tensor, Value


class NonleafDeepcopy(Rule):
    """Searches what is copied for the first computed tensor."""

    kind = KIND
    triggers = ("deepcopy",)

    def before_deepcopy(self, value: Value, node: ast.Call) -> None:
        point = self.state.point(node)
        name = point.quote(node.args[0]) if node.args else "x"
        for path, tensor in _paths(value, name, 5):
            step = tensor.history.node
            is_computed = tensor.history.grad and not tensor.history.leaf
            if is_computed and step and not step.leaf and self.state.reaches(step.point):
                also = related("created", "it got its graph here", step.point)
                if tensor is not value:
                    also += related("written", "and was stored here", tensor.stored)
                    help = [f"store `{path}` with `.detach()`", f"or copy with `torchsan.snapshot({name})`"]
                elif ".data = " in point.quote(point.statement):
                    help = [f"use `{name}` itself: a copy into `.data` runs, but nothing behind it is trained"]
                else:
                    help = [f"keep the graph with `{name}.clone()`, or only the values with `{name}.detach().clone()`"]
                message = "deepcopy cannot copy a tensor that has a graph"
                self.found(point, f"`{path}` is not a leaf", message=message, also=also, help=help)
                return


def _paths(value: Value, path: str, depth: int) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield path, value
    if not depth:
        return
    held: list[tuple[str, Value]] = []
    if isinstance(value, ListValue):
        held = [(f"[{number}]", member) for number, member in enumerate(value.values)]
    elif isinstance(value, DictValue):
        held = [(f"[{key!r}]", member) for key, member in value.entries.items()]
    elif isinstance(value, Instance) and not _copies_itself(value):
        held = [(f".{name}", member) for name, member in value.attrs.items()]
        held += [("", value.children)] if value.children else []
    for step, member in held:
        yield from _paths(member, path + step, depth - 1)


def _copies_itself(value: Instance) -> bool:
    hooks = ("__deepcopy__", "__getstate__", "__reduce__", "__reduce_ex__")
    return value.cls is not None and any(map(value.cls.method, hooks))


RULES = [NonleafDeepcopy]
