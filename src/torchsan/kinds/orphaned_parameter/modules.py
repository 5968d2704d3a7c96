"""Finds out how the program's modules hold a parameter. It runs none of their code."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

from torch import Tensor
from torch.nn import Module, Parameter

from torchsan.checks.graphs import leaf_of
from torchsan.checks.holders import objects_held_by, program_frames
from torchsan.trace.introspection import own_children, own_parameters
from torchsan.trace.nodes import walk
from torchsan.trace.private import grad_fn_of
from torchsan.trace.sites import PASS_THROUGH, Instruction, owners
from torchsan.trace.variables import entries_in, stored_attributes

_MOST_ITEMS = 1024
_LONGEST_CONVERSION = 8


class Attribute(NamedTuple):
    """A plain attribute of a module, which `parameters()` does not look into."""

    module: Module
    name: str
    value: Any

    def is_set_up_by(self, at: Instruction) -> bool:
        """Whether that instruction is in a method of the module."""
        return any(at.code.co_qualname.startswith(f"{each.__qualname__}.") for each in type(self.module).__mro__)

    def container_class(self) -> str | None:
        """The class of torch.nn that could hold the same items."""
        entries = entries_in(self.value, _MOST_ITEMS)
        is_dict = issubclass(type(self.value), dict)
        if is_dict and not all(
            type(key) is str and key and "." not in key and not hasattr(Module, key) for key, _ in entries
        ):
            return None
        for kind in Module, Parameter:
            if all(issubclass(type(item), kind) for _, item in entries):
                return kind.__name__ + ("Dict" if is_dict else "List")
        return None


class ModuleIndex:
    """All modules that the running functions can reach. It holds them, so it must not outlive the event at hand."""

    def __init__(self) -> None:
        stack = [frame for frame in program_frames() if owners[frame.f_code.co_filename] != PASS_THROUGH]
        searches = objects_held_by(stack, (Module,), only_nearby=False)
        modules = {id(held.value): held.value for found in searches for held in found}
        self._owners: dict[int, Module] = {}
        self._attributes: dict[int, Attribute] = {}
        for module in modules.values():
            for member in (*own_parameters(module).values(), *own_children(module).values()):
                self._owners.setdefault(id(member), module)
            for name, value in stored_attributes(module).items():
                if name not in _attributes_of_any_module():
                    for member in _members_of(value):
                        self._attributes.setdefault(id(member), Attribute(module, name, value))

    def root_of(self, member: Any) -> Any:
        """The outermost module that has it among its parameters or children, or else itself."""
        seen = set()
        while id(member) in self._owners and id(member) not in seen:
            seen.add(id(member))
            member = self._owners[id(member)]
        return member

    def beside(self, parameter: Tensor) -> list[Tensor]:
        """The weights of the module that owns it, be they parameters or computed."""
        owner = self._owners.get(id(parameter))
        members = (*own_parameters(owner).values(), *stored_attributes(owner).values()) if owner is not None else ()
        return [each for each in members if issubclass(type(each), Tensor) and each.requires_grad]

    def attribute_with(self, parameter: Tensor) -> Attribute | None:
        """The attribute through which alone some module reaches it."""
        root = self.root_of(parameter)
        attribute = self._attributes.get(id(root))
        return attribute if attribute and self.root_of(attribute.module) is not root else None


@cache
def _attributes_of_any_module() -> frozenset[str]:
    return frozenset(vars(Module()))


def _members_of(value: Any, depth: int = 3) -> Iterator[Any]:
    """The modules and leaves in nested containers. A tensor that is computed from one leaf stands for that leaf."""
    if issubclass(type(value), Tensor):
        node = grad_fn_of(value)
        nodes = list(islice(walk([node]), _LONGEST_CONVERSION + 1)) if node else []
        leaves = [leaf for leaf in map(leaf_of, nodes) if leaf is not None] if node else [value]
        if len(leaves) == 1 and len(nodes) <= _LONGEST_CONVERSION:
            yield from leaves
    elif depth:
        for _, item in entries_in(value, _MOST_ITEMS):
            yield from [item] if issubclass(type(item), Module) else _members_of(item, depth - 1)
