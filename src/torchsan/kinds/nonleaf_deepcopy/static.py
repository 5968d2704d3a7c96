"""Finds calls of `copy.deepcopy` that meet a tensor with a graph."""

import ast
from collections.abc import Iterator

from torchsan.kinds.nonleaf_deepcopy import KIND, Facts, messages
from torchsan.lint.rule import Rule, related
from torchsan.lint.values import DictValue, Instance, ListValue, Tensor, Value


class NonleafDeepcopy(Rule):
    """Searches what is copied for the first computed tensor."""

    kind = KIND
    triggers = ("deepcopy",)

    def before_deepcopy(self, value: Value, node: ast.Call) -> None:
        point = self.state.point(node)
        for path, tensor in _paths(value, "", 5):
            step = tensor.history.node
            is_computed = tensor.history.grad and not tensor.history.leaf
            if is_computed and step and not step.leaf and self.state.reaches(step.point):
                name = point.quote(node.args[0] if node.args else node.keywords[0].value)
                facts = Facts(path=name + path, is_whole=tensor is value)
                stored = None if tensor is value else tensor.stored
                also = related("created", messages.CREATED, step.point) + related("written", messages.STORED, stored)
                helps = messages.help_for(node, stored.node if stored and stored.code else None, facts)
                self.found(point, messages.label_for(facts), facts=facts, also=also, help=helps)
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
