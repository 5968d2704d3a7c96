"""Calls parameters, modules and optimizers what the program calls them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from types import FrameType
from typing import Any, Generic, NamedTuple, TypeVar

from torch import Tensor
from torch.nn import Module, Parameter
from torch.nn.parameter import is_lazy
from torch.optim import Optimizer

from torchsan.checks.base import Check, Reporter
from torchsan.checks.holders import Held, objects_held_by, program_frames, user_frames
from torchsan.trace.introspection import own_children, own_parameters
from torchsan.trace.sites import LIBRARY, USER, owners
from torchsan.trace.tensor_refs import TensorRef
from torchsan.trace.variables import stored_attributes

T = TypeVar("T")
_MOST_NAMES = 3


class ParameterPlace(NamedTuple):
    """Where a parameter is: for `critic.head.weight`, the root `critic`, the path `("head",)` and the name `weight`."""

    root: str
    """The program's name for the outermost module, or else its class. Empty for a parameter of no module."""
    path: tuple[str, ...]
    name: str
    classes: tuple[str, ...] = ()
    """That of the root, and of each module on the path."""
    sizes: tuple[int, ...] = ()
    """How many parameters each of those modules has, with those of its children."""

    def module(self, depth: int) -> str:
        """The name of the module that is so far down the path."""
        return ".".join((self.root, *self.path[:depth]))

    def __str__(self) -> str:
        return f"{self.module(len(self.path))}.{self.name}" if self.root else self.name


class ByIdentity(Generic[T]):
    """A table that keeps none of its keys alive, and never compares them."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[TensorRef[Any], T]] = {}

    def get(self, key: object) -> T | None:
        entry = self._entries.get(id(key))
        return entry[1] if entry and entry[0]() is key else None

    def live_keys(self) -> list[Any]:
        return [key for reference, _ in list(self._entries.values()) if (key := reference.get()) is not None]

    def setdefault(self, key: object, value: T) -> None:
        if self.get(key) is None:
            entries, at = self._entries, id(key)
            entries[at] = TensorRef(key, lambda _: entries.pop(at, None)), value


class ParameterNames(Check):
    """Finds names among the variables of the running functions, for the checks that need them. It reports nothing.

    The search is slow, and sees only what is on the stack, so ask in a handler, and only for a report. A name that was
    found once is kept. Outer functions go first: the caller's `critic_opt` says more than a helper's `optimizer`.
    """

    def __init__(self, reporter: Reporter) -> None:
        super().__init__(reporter)
        self._places = ByIdentity[ParameterPlace]()
        self._optimizers = ByIdentity[str]()

    def places(self, parameters: Iterable[Tensor]) -> list[ParameterPlace]:
        """A parameter that nothing names is called by its type and shape."""
        wanted = list(parameters)
        self._search(wanted, self._places)
        return list(map(self.known_place, wanted))

    def known_place(self, parameter: Tensor) -> ParameterPlace:
        """The same for one, without a search."""
        return self._places.get(parameter) or ParameterPlace("", (), _described(parameter))

    def survey(self) -> tuple[list[Tensor], list[Optimizer]]:
        """Name all that the user's own variables lead to. Gives the parameters and the optimizers among that."""
        searches = objects_held_by(user_frames()[::-1], (Module, Optimizer, Tensor))
        found = [held for search in searches for held in search]
        for held in found:
            if issubclass(type(held.value), Module):
                self._name_module(held)
            elif issubclass(type(held.value), Optimizer):
                self._name_optimizer(held)
        tensors = [held for held in found if issubclass(type(held.value), Tensor)]
        self._name_loose(held for held in tensors if held.value.is_leaf and held.value.requires_grad)
        parameters = [each for each in self._places.live_keys() if issubclass(type(each), Parameter)]
        return parameters, [held.value for held in found if issubclass(type(held.value), Optimizer)]

    def of(self, parameters: Iterable[Tensor]) -> list[str]:
        """Such as `critic.head.weight`."""
        return [str(place) for place in self.places(parameters)]

    def summary(self, parameters: Iterable[Tensor]) -> str:
        """Such as `critic.head and scale`. It is short, however many there are."""
        return summary_of(self.places({id(each): each for each in parameters}.values()))

    def quoted(self, parameters: Iterable[Tensor]) -> str:
        """The summary, with each name in backticks."""
        return summary_of(self.places({id(each): each for each in parameters}.values()), "`")

    def of_optimizer(self, optimizer: object) -> str:
        """Its variable, or else its class."""
        self._search([optimizer], self._optimizers)
        return self._optimizers.get(optimizer) or type(optimizer).__name__

    def _search(self, wanted: Sequence[object], table: ByIdentity[Any]) -> None:
        if all(table.get(each) for each in wanted):
            return
        loose: list[Held] = []
        for found in objects_held_by([*user_frames()[::-1], *_called_libraries()], (Module, Optimizer, Tensor)):
            for held in found:
                if issubclass(type(held.value), Module):
                    self._name_module(held)
                elif issubclass(type(held.value), Optimizer):
                    self._name_optimizer(held)
                elif any(held.value is each for each in wanted):
                    loose.append(held)
            if all(table.get(each) for each in wanted):
                return
        self._name_loose(loose)

    def _name_loose(self, loose: Iterable[Held]) -> None:
        """Do this last, since the `p` of a loop over a module's parameters is such a tensor too."""
        for held in loose:
            is_in_optimizer = any(issubclass(type(each.value), Optimizer) for each in held.path())
            if not is_in_optimizer and (name := _users_name(held)):
                self._places.setdefault(held.value, ParameterPlace("", (), name))

    def _name_module(self, held: Held) -> None:
        if held.owner is not None and any(held.value is each for each in _children_of(held.owner.value)):
            return
        members = list(_members(held.value, (), (), set()))
        sizes: dict[tuple[str, ...], int] = {}
        for path, _, _, _ in members:
            for depth in range(len(path) + 1):
                sizes[path[:depth]] = sizes.get(path[:depth], 0) + 1
        root = _users_name(held) or type(held.value).__name__
        for path, classes, name, parameter in members:
            own_sizes = tuple(sizes[path[:depth]] for depth in range(len(path) + 1))
            self._places.setdefault(parameter, ParameterPlace(root, path, name, classes, own_sizes))

    def _name_optimizer(self, held: Held) -> None:
        outermost = next(each for each in held.path() if issubclass(type(each.value), Optimizer))
        if name := _users_name(outermost):
            wrapped = (each for each in stored_attributes(held.value).values() if issubclass(type(each), Optimizer))
            for optimizer in held.value, *wrapped:  # the search may have come to a wrapped one by another way first
                self._optimizers.setdefault(optimizer, name)


def summary_of(places: Sequence[ParameterPlace], quote: str = "") -> str:
    """The first few of the largest modules that are there whole, and of the parameters that are left."""
    counts: dict[str, int] = {}
    for place in places:
        for depth in range(len(place.sizes)):
            counts[place.module(depth)] = counts.get(place.module(depth), 0) + 1
    names: dict[str, int] = {}
    for place in places:
        whole = (place.module(at) for at, size in enumerate(place.sizes) if counts[place.module(at)] == size)
        name = next(whole, str(place))
        names[name] = names.get(name, 0) + 1
    shown = [f"{quote}{name}{quote}" for name in names]
    if len(shown) > _MOST_NAMES:
        shown[_MOST_NAMES - 1 :] = [f"{sum(list(names.values())[_MOST_NAMES - 1 :])} more parameters"]
    return " and ".join(filter(None, (", ".join(shown[:-1]), *shown[-1:])))


def parameters_in(module: Module) -> list[Tensor]:
    """As `module.parameters()`, but none of the program's code runs."""
    return [parameter for _, _, _, parameter in _members(module, (), (), set())]


def _called_libraries() -> list[FrameType]:
    """The frames of a trainer, say, outermost first; but not those of a test runner that has called the program."""
    stack = [frame for frame in program_frames() if owners[frame.f_code.co_filename] in (USER, LIBRARY)][::-1]
    start = next((at for at, frame in enumerate(stack) if owners[frame.f_code.co_filename] == USER), 0)
    return [frame for frame in stack[start:] if owners[frame.f_code.co_filename] == LIBRARY]


def _members(
    module: Module, path: tuple[str, ...], outer_classes: tuple[str, ...], seen: set[int]
) -> Iterator[tuple[tuple[str, ...], tuple[str, ...], str, Tensor]]:
    """Each parameter once, with the path to its module and the classes on it. None of the program's code runs."""
    classes = (*outer_classes, type(module).__name__)
    for name, member in (*own_parameters(module).items(), *own_children(module).items()):
        if member is not None and id(member) not in seen:
            seen.add(id(member))
            if issubclass(type(member), Tensor):
                yield path, classes, name, member
            else:
                yield from _members(member, (*path, name), classes, seen)


def _children_of(owner: Any) -> Iterable[object]:
    return own_children(owner).values() if issubclass(type(owner), Module) else ()


def _users_name(held: Held) -> str | None:
    """None where only a library's variable, or its private attribute, leads there."""
    variable, *rest = held.path()
    if variable.code is None or owners[variable.code.co_filename] != USER:
        return None
    if any(each.how == "attribute" and each.key[0] == "_" and _is_of_a_library(each.owner) for each in rest):
        return None
    name = held.spelling()
    return None if name == "self" else name.removeprefix("self.")


def _is_of_a_library(owner: Held | None) -> bool:
    constructor = getattr(type(owner.value).__init__, "__code__", None) if owner else None
    return constructor is not None and owners[constructor.co_filename] != USER


def _described(parameter: Tensor) -> str:
    shape = "[...]" if is_lazy(parameter) else list(parameter.shape)
    return f"{str(parameter.dtype).removeprefix('torch.')}{shape}"
