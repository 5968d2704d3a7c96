"""Gives each parameter and each optimizer of the program its record in the log."""

from __future__ import annotations

import re
import weakref
from collections.abc import Iterable
from typing import Any

from torch import Tensor
from torch.nn import Parameter
from torch.nn.parameter import is_lazy

from torchsan.checks.parameter_names import ByIdentity, ParameterNames, ParameterPlace
from torchsan.flow.folding import Path
from torchsan.flow.log import FlowLog, OptimizerRecord, ParameterRecord
from torchsan.trace.tensor_refs import TensorRef

_MOST_SURVEYS = 16


class Inventory:
    """Knows the numbers that the log has for the program's objects, and keeps none of those alive.

    An object that takes the name of a dead one of its kind takes its record too, so a model that is built anew for
    each fold is shown once.
    """

    def __init__(self, log: FlowLog, names: ParameterNames) -> None:
        self._log, self._names = log, names
        self._parameters, self._optimizers = ByIdentity[int](), ByIdentity[int]()
        self._by_path: dict[Path, tuple[int, TensorRef[Tensor]]] = {}
        self._new_optimizers: weakref.WeakSet[Any] = weakref.WeakSet()
        self._surveys_left = _MOST_SURVEYS

    def expect(self, optimizer: object) -> None:
        """It is new, or has new parameters. It has no name yet, so it is looked at with the next backward call."""
        self._new_optimizers.add(optimizer)

    def has(self, leaf: Tensor) -> bool:
        return self._parameters.get(leaf) is not None

    def number_of(self, leaf: Tensor) -> int:
        number = self._parameters.get(leaf)
        assert number is not None
        return number

    def add_reached(self, leaves: Iterable[Tensor]) -> None:
        """Number the leaves of a backward call. If some are new, so is all else that the user's variables hold."""
        new = [each for each in leaves if not self.has(each)]
        has_parameters = any(each.classes for each in self._log.parameters)
        is_news = any(isinstance(each, Parameter) or not has_parameters for each in new)
        optimizers = list(self._new_optimizers)
        self._new_optimizers.clear()
        if (is_news or optimizers or not self._log.backwards) and self._surveys_left:
            self._surveys_left -= 1
            # A module that only a library holds is named by this search, and so comes whole out of the survey.
            self._names.places(each for each in new if isinstance(each, Parameter))
            parameters, found = self._names.survey()
            self._add(parameters)
            optimizers = [*found, *optimizers]
        for optimizer in optimizers:
            self.add_optimizer(optimizer)
        self._add([each for each in new if isinstance(each, Parameter)])
        if not any(each.classes for each in self._log.parameters):  # the program trains plain tensors
            self._add(new)
        for leaf in new:
            if not self.has(leaf):
                self._parameters.setdefault(leaf, len(self._log.parameters))
                self._log.parameters.append(ParameterRecord(("",), (), leaf.numel(), is_frozen=False, is_input=True))

    def add_optimizer(self, optimizer: Any) -> int | None:
        """Number it and its parameters. None for a trainer's wrapper, which has none of its own."""
        groups = vars(optimizer).get("param_groups", ())
        if not groups:
            return None
        held = [each for group in groups for each in group["params"]]
        self._add(held)
        records = [self._log.parameters[self.number_of(each)] for each in held]
        if (number := self._optimizers.get(optimizer)) is None:
            number = self._number_optimizer(optimizer, {number for each in records for number in each.optimizers})
            self._optimizers.setdefault(optimizer, number)
        for record in records:
            record.optimizers.add(number)
        return number

    def keep(self, leaf: Tensor) -> None:
        """A plain tensor has turned out to outlive a step, so it is no input."""
        if self._log.parameters[self.number_of(leaf)].is_input:
            self._names.survey()
            self._add([leaf])

    def _add(self, leaves: list[Tensor]) -> None:
        records = self._log.parameters
        unnamed = [each for each in leaves if not self.has(each) or records[self.number_of(each)].is_input]
        # Only a parameter is worth a search among the variables of libraries.
        self._names.places(each for each in unnamed if isinstance(each, Parameter))
        for leaf in unnamed:
            self._add_named(leaf, self._names.known_place(leaf))
        for leaf in leaves:
            record = records[self.number_of(leaf)]
            record.is_frozen &= not leaf.requires_grad
            record.elements = 0 if is_lazy(leaf) else leaf.numel()

    def _add_named(self, leaf: Tensor, place: ParameterPlace) -> None:
        records, number = self._log.parameters, self._parameters.get(leaf)
        if number is not None and not records[number].is_input:
            return
        path, copies = _path_of(place, ""), 1
        while earlier := self._by_path.get(path):
            if earlier[1].get() is None and records[earlier[0]].classes == place.classes:
                break
            copies += 1
            path = _path_of(place, f" #{copies}")
        if number is not None:
            records[number].path, records[number].is_input = path, False
        elif earlier:
            number = earlier[0]
        else:
            number = len(records)
            records.append(ParameterRecord(path, place.classes, 0, is_frozen=True))
        self._parameters.setdefault(leaf, number)
        self._by_path[path] = number, TensorRef(leaf)

    def _number_optimizer(self, optimizer: object, peers: set[int]) -> int:
        """`peers` have had some of its parameters. One of the same name is its forerunner, or wraps it."""
        name = first_name = self._names.of_optimizer(optimizer)
        taken = {each.name: number for number, each in enumerate(self._log.optimizers)}
        copies = 1
        while name in taken:
            if taken[name] in peers or name.endswith("[...]"):  # a dict may hold one for each parameter
                return taken[name]
            copies += 1
            name = f"{first_name} #{copies}"
        self._log.optimizers.append(OptimizerRecord(name, type(optimizer).__name__))
        return len(self._log.optimizers) - 1


def _path_of(place: ParameterPlace, suffix: str) -> Path:
    """A position in a list is a piece of its own, so that the members of an ensemble fold."""
    root, rest = (place.root, (*place.path, place.name)) if place.root else (place.name, ())
    if not suffix and (item := re.fullmatch(r"(.+)(\[\d+\])", root)):
        return *item.groups(), *rest
    return root + suffix, *rest
