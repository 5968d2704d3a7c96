"""The places in which modules hold parameters, and which of them hold the same memory."""

from __future__ import annotations

import weakref
from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from torch import Tensor, nn

from torchsan.regions.region import Region
from torchsan.trace.introspection import own_parameters
from torchsan.trace.storage_records import existing_record, record_of


class Slot(NamedTuple):
    """One module's place for a parameter. It keeps neither alive."""

    module: weakref.ref[nn.Module]
    name: str
    key: tuple[int, str]
    """The module's `id` and the name. A module need not be hashable."""

    @staticmethod
    def of(module: nn.Module, name: str) -> Slot:
        return Slot(weakref.ref(module), name, (id(module), name))

    @property
    def parameter(self) -> Tensor | None:
        module = self.module()
        return None if module is None else own_parameters(module).get(self.name)

    def name_in(self, root: nn.Module | None) -> str:
        """As in a state dict, or by the module's class if it lies outside the root."""
        module = self.module()
        paths = (path for path, each in (root.named_modules() if root is not None else ()) if each is module)
        return f"{next(paths, type(module).__name__)}.{self.name}".removeprefix(".")

    def source_in(self, root: nn.Module) -> str:
        """What to append to a name for the root, such as `.layers[0].weight`. Empty if there is no such text."""
        if not any(each is self.module() for each in root.modules()):
            return ""
        text, owner = "", root
        for part in self.name_in(root).split("."):
            if isinstance(owner, nn.ModuleDict | nn.ParameterDict):
                text += f'["{part}"]'
            elif part.isidentifier():
                text += f".{part}"
            elif part.isdigit() and isinstance(owner, nn.Sequential | nn.ModuleList | nn.ParameterList):
                text += f"[{part}]"
            else:
                return ""
            owner = dict(owner.named_children()).get(part, owner)
        return text


def slots_of(modules: Iterable[nn.Module]) -> list[Slot]:
    return [Slot.of(module, name) for module in modules for name in own_parameters(module)]


def memory_of(parameter: Tensor) -> Hashable:
    """Equal for a weight and its transpose, but not for two pieces of one flat buffer."""
    record = record_of(parameter) if not nn.parameter.is_lazy(parameter) else None
    return (record, Region.of(parameter).span, parameter.numel()) if record else id(parameter)


def tied_groups(slots: Iterable[Slot]) -> list[list[Slot]]:
    groups: dict[Hashable, dict[Hashable, Slot]] = defaultdict(dict)
    for slot in slots:
        if (parameter := slot.parameter) is not None:
            groups[memory_of(parameter)][slot.key] = slot
    return [list(group.values()) for group in groups.values() if len(group) > 1]


def share_memory(first: Tensor, second: Tensor) -> bool:
    return first is second or (existing_record(first) is not None and memory_of(first) == memory_of(second))


def is_transposed(first: Tensor, second: Tensor) -> bool:
    """Whether two tensors on the same memory read it differently."""
    return first is not second and Region.of(first) != Region.of(second)
