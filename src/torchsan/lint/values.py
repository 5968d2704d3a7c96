"""What is known about the values of a program that is read, not run.

Every fact here is sure or absent. The fields default at class level, since a large file makes very many of these.
"""

from __future__ import annotations

import ast
import sys
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import NamedTuple

from torchsan.operators import Layer, layer
from torchsan.source.files import Source
from torchsan.syntax.code import Code, LazyCodes

AstNode = ast.expr | ast.stmt
Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


class Condition(NamedTuple):
    """The outcome of a test. Two tests have the same key if they must have the same outcome."""

    key: Hashable
    holds: bool

    def negated(self) -> Condition:
        return Condition(self.key, not self.holds)


class Branch:
    """One side of an `if`, on one pass through it."""

    left = False  # it ended in return, raise, break or continue

    def __init__(self, parent: Branch | None, condition: Condition | None = None) -> None:
        self.parent, self.condition = parent, condition

    def goes_with(self, other: Branch) -> bool:
        """Whether some run surely takes both. Two different conditions may exclude each other, so they do not count."""
        return self.lies_in(other) or other.lies_in(self)

    def lies_in(self, other: Branch) -> bool:
        """Whether each run that takes this one takes the other too."""
        branch: Branch | None = self
        while branch is not None and branch is not other and not branch.left:
            branch = branch.parent
        if branch is other:
            return True
        if other.condition is None or other.parent is None or other.left:
            return False
        return self.outcome(other.condition) is True and self.lies_in(other.parent)

    def outcome(self, condition: Condition) -> bool | None:
        """Whether the condition holds here, if this branch or one around it has tested it."""
        branch: Branch | None = self
        while branch is not None:
            if branch.condition and branch.condition.key == condition.key:
                return branch.condition.holds == condition.holds
            branch = branch.parent
        return None


class Variables(dict[str, "Value"]):
    """The variables of one frame, with a log of assignments, so that finding what changed needs no look at all."""

    def __init__(self, values: Mapping[str, Value] = MappingProxyType({})) -> None:
        super().__init__(values)
        self._log: list[tuple[str, Value | None]] = []  # each name, with the value that it had before
        self._read_up_to: dict[str, int] = {}
        self._ranks: dict[str, int] = {}
        self._holding: dict[object, set[str]] = {}  # by what they have held

    def __setitem__(self, name: str, value: Value) -> None:
        self._log.append((name, self.get(name)))
        super().__setitem__(name, value)

    @property
    def moment(self) -> int:
        return len(self._log)

    def changed_since(self, moment: int) -> dict[str, Value]:
        before = dict(reversed(self._log[moment:]))
        return {name: self[name] for name in reversed(before) if name in self and self[name] is not before[name]}

    def unseen_by(self, reader: str) -> dict[str, Value]:
        """Those that were assigned since the same reader last asked."""
        start, self._read_up_to[reader] = self._read_up_to.get(reader), len(self._log)
        return dict(self) if start is None else {name: self[name] for name, _ in self._log[start:] if name in self}

    def may_hold(self, storage: Storage) -> list[str]:
        """Among these are all that are a tensor on this storage, or a list or dict with one. They are in order."""
        for name, value in self.unseen_by("may_hold").items():
            self._ranks.setdefault(name, len(self._ranks))
            tensors = [each for each in getattr(value, "values", [value]) if isinstance(each, Tensor)]
            for key in (value, *tensors, *(each.storage for each in tensors)):
                self._holding.setdefault(key, set()).add(name)
        names = {name for key in (storage, *storage.late_holders) for name in self._holding.get(key, ())}
        return sorted(filter(self.__contains__, names), key=self._ranks.__getitem__)


@dataclass(eq=False)
class Frame:
    """One call of a function, or the top level of a file."""

    source: Source
    body: Sequence[ast.AST]
    names: Variables
    function: Function | None = None
    caller: ProgramPoint | None = None
    depth: int = 0
    returned: list[Value] = field(default_factory=list)
    shared: dict[str, Frame] = field(default_factory=dict)  # the owners of `global` and `nonlocal` names
    is_imported: bool = False  # the top level of a file that is not followed, whose variables are unknown


class ProgramPoint(NamedTuple):
    """A place in the source, at one moment of the program: in this call, in this branch, this many loops deep."""

    node: AstNode
    statement: AstNode
    source: Source
    frame: Frame
    branch: Branch
    loops: int
    codes: LazyCodes

    @property
    def code(self) -> Code:
        """Its file or cell. Ask for it before putting a question to syntax/: only then do nodes know their parents."""
        return self.codes.of(self.source)

    @property
    def linked_node(self) -> AstNode:
        """Its node, fit for any question to syntax/."""
        self.codes.of(self.source)
        return self.node

    def quote(self, node: AstNode | None = None) -> str:
        """The source at this point, or of another node beside it, on one line."""
        return self.code.quote(node or self.node)


class Value:
    """What is known of a Python object. All but `Tensor` stand for something that is surely no tensor."""


@dataclass(eq=False)
class Const(Value):
    """A Python constant whose value is known."""

    value: object


class Number(Value):
    """A Python number of unknown value."""


class Array(Value):
    """A NumPy array with at least one axis."""

    wrapped: Tensor | None = None  # the array as a view of a tensor's memory, after `torch.from_numpy`


@dataclass(eq=False)
class Imported(Value):
    """A module, or something in one, known by its dotted name."""

    name: str
    importer: str = ""  # the path of the file from which the name is looked up

    def member(self, name: str) -> Imported:
        return Imported(f"{self.name}.{name}", self.importer)


@dataclass(eq=False)
class ListValue(Value):
    """A list or tuple. Unless it is `exact`, `values` holds only some typical members."""

    values: list[Value]
    exact: bool = True
    is_tuple: bool = False
    made: ProgramPoint | None = None
    in_order: bool = True  # no member was added under a condition
    first: Tensor | None = None  # of the tuple that an operator such as `sort` returns


class Entries(dict[str, Value]):
    """The entries of a dict. The storage of each tensor that is put in learns of it."""

    def __init__(self, owner: DictValue) -> None:
        self._owner = owner

    def __setitem__(self, key: str, value: Value) -> None:
        if isinstance(value, Tensor):
            value.storage.late_holders |= {self._owner}
        super().__setitem__(key, value)


class DictValue(Value):
    """A dict, with the entries whose keys are known."""

    def __init__(self) -> None:
        self.entries = Entries(self)


@dataclass(eq=False)
class Function(Value):
    """A function of the project. As a method it has an `owner`, and may be `bound` to an instance."""

    node: Definition
    source: Source
    outer: Frame
    name: str
    owner: Class | None = None
    bound: Value | None = None


@dataclass(eq=False)
class Class(Value):
    """A class of the project."""

    node: ast.ClassDef
    source: Source
    bases: list[Value]
    methods: dict[str, Function] = field(default_factory=dict)

    def lineage(self) -> list[Value]:
        """Its ancestors. One that several bases share comes after them all, as in Python."""
        found = [each for base in self.bases for each in (base, *(base.lineage() if isinstance(base, Class) else ()))]
        return list(dict.fromkeys(reversed(found)))[::-1]

    def method(self, name: str, *, inherited: bool = False) -> Function | None:
        for cls in self.lineage() if inherited else (self, *self.lineage()):
            if isinstance(cls, Class) and name in cls.methods:
                return cls.methods[name]
        return None

    def _library_bases(self) -> list[str]:
        return [base.name for base in self.lineage() if isinstance(base, Imported)]

    @property
    def is_autograd_function(self) -> bool:
        return any(name.startswith("torch.autograd.") and name.endswith("Function") for name in self._library_bases())

    @property
    def is_module(self) -> bool:
        """Whether it extends nn.Module, or has a plain `forward` and a base from a library that is out of sight."""
        libraries = set()
        for name in self._library_bases():
            library, last = name.partition(".")[0], name.rpartition(".")[2]
            if (library == "torch" and (layer(last) or last == "ScriptModule")) or last == "LightningModule":
                return True
            libraries.add(library)
        forward = self.method("forward")
        if forward is None or "staticmethod" in map(ast.unparse, getattr(forward.node, "decorator_list", ())):
            return False
        return bool(libraries - {"torch"} - sys.stdlib_module_names)


class Instance(Value):
    """An object of one of the project's classes, a layer of torch.nn, or a module of which only weights are known."""

    cls: Class | None = None
    layer: str | None = None
    row: Layer | None = None  # what holds for that layer, given its options
    is_module = False
    is_hooked = False
    has_computed_weight = False  # from its parameters, in each call, as after `spectral_norm`
    inplace: bool | None = False
    children: ListValue | None = None  # of Sequential and ModuleList
    made: ProgramPoint | None = None
    every_weight: Tensor | None = None

    def __init__(self) -> None:
        self.attrs: dict[str, Value] = {}


@dataclass(eq=False)
class Optimizer(Value):
    """One of torch.optim's optimizers, with the weights that it is known to hold."""

    weights: list[Tensor]
    fused: bool


@dataclass(eq=False)
class StateDict(Value):
    """The result of `state_dict()`, or a shallow copy of it."""

    module: Instance
    taken: ProgramPoint
    versions: dict[Storage, int]
    last_backward: ProgramPoint | None  # the latest before it was taken
    moment: int  # lower for one taken earlier
    edited: bool = False


class InPlaceOp(NamedTuple):
    """One in-place operation. `operation` has no underscore, and `layer` is the layer that made it, if any."""

    point: ProgramPoint
    operation: str
    target: Tensor
    is_partial: bool
    sources: Sequence[Value] = ()
    layer: Instance | None = None

    @property
    def module(self) -> str | None:
        """The layer, as `Finding.module` describes it."""
        return f"{self.layer.layer}(inplace=True)" if self.layer else None


class Storage:
    """A tensor's memory, shared by all its views and by `detach()`, `.data` and `.numpy()`."""

    writes: tuple[InPlaceOp, ...] = ()
    members: Sequence[Tensor] = ()  # where it stands for each weight of a module
    late_holders: frozenset[Value] = frozenset()  # containers that it was added to, and tensors that were moved to it
    unwritten: ProgramPoint | None = None  # allocated here, and nothing can have filled it
    inference: ProgramPoint | None = None
    copied: ProgramPoint | None = None  # by a call that passes for a view; until it escapes
    is_named = False  # a variable has held such a copy
    has_escaped = False  # code that is not followed got it
    has_grad = False
    ever_had_grad = False
    is_trained = False  # an optimizer holds it

    @property
    def version(self) -> int:
        return len(self.writes) + sum(len(member.storage.writes) for member in self.members)


class SavedTensor(NamedTuple):
    """A tensor that an operation saved for backward, and how many writes its storage had seen by then."""

    tensor: Tensor
    version: int
    operation: str
    what: str  # result, input, weight, mask or indices
    doubt: str = ""  # why it may not have been saved after all


class GraphNode:
    """A step in autograd's graph."""

    saves: tuple[SavedTensor, ...] = ()
    operation = ""
    is_loss = False  # one of PyTorch's losses, or the mean or sum of a whole tensor
    has_buffers = False  # it saved something, known or not, so it can run only once
    leaf: Tensor | None = None
    is_unknown_call = False  # an unknown call, which may have detached its arguments
    passed: ProgramPoint | None = None  # the last backward that came through
    freed: ProgramPoint | None = None
    cut: Cut | None = None
    origin: ProgramPoint | None = None  # where the tensor was made, if this step changed it in place

    def __init__(self, point: ProgramPoint, inputs: Sequence[GraphNode]) -> None:
        self.point, self.inputs = point, inputs


class Cut(NamedTuple):
    """A new tensor took the values of computed ones, as `nn.Parameter(x)` does, and left their graphs behind."""

    point: ProgramPoint
    originals: list[GraphNode]
    form: str  # parameter, leaf or list


class History:
    """Autograd's state of a tensor, shared by its views."""

    grad: bool | None = None
    node: GraphNode | None = None
    leaf: ProgramPoint | None = None  # it became a leaf that requires grad here
    detached_from: GraphNode | None = None


class Tensor(Value):
    """A tensor if `is_tensor`, and otherwise anything at all: later use may show it to be one."""

    dtype: str | None = None  # "bool", "int" (of any width), or the name of a float type
    shape: tuple[int | None, ...] | None = None
    has_axes = False
    contiguous: bool | None = None
    unit_axis: int | None = None
    repeats: ProgramPoint | None = None  # indices that can hold one value twice
    is_parameter = False

    # How it relates to its memory.
    is_partial = False
    untracked: tuple[ProgramPoint, str] | None = None  # reached through .data or .numpy()
    unwritable: tuple[ProgramPoint, str] | None = None  # a view that autograd allows no write to
    expanded: tuple[ProgramPoint, int] | None = None  # with the axis
    sliced: tuple[Tensor, ast.expr] | None = None  # a basic index of another tensor
    transposed: Tensor | None = None
    alias_of: Tensor | None = None  # by detach(), .data or .numpy()

    changes = 0  # calls and assignments that may have changed it, if it is no tensor
    made_by: Class | Imported | None = None  # a call that was not followed, which may return any object
    stored: ProgramPoint | None = None
    module: Instance | None = None  # it turned out to be a module
    attrs: dict[str, Value] | None = None

    def __init__(self, is_tensor: bool = False, storage: Storage | None = None, history: History | None = None) -> None:
        self.is_tensor = is_tensor
        self.storage = storage or Storage()
        self.history = history or History()

    @property
    def is_one_whole_tensor(self) -> bool:
        """Whether it is surely a tensor or an array, and neither part of one nor a stand-in for many weights."""
        return (self.is_tensor or self.is_array) and not self.is_partial and not self.storage.members

    @property
    def is_array(self) -> bool:
        return self.untracked is not None and self.untracked[1] == "NumPy"


@dataclass(eq=False)
class CallArgs:
    """The evaluated arguments of one call."""

    node: AstNode
    args: list[Value]
    kwargs: dict[str, Value] = field(default_factory=dict)
    complete: bool = True  # no `*` or `**` of unknown content
    spread: ListValue | None = None  # the list, in `f(*items)`
    is_inner: bool = False  # made by Sequential, so it is not the node's own call

    def get(self, position: int, name: str = "") -> Value | None:
        return self.args[position] if position < len(self.args) else self.kwargs.get(name)

    def flag(self, position: int, name: str, default: bool = False) -> bool | None:
        value = self.get(position, name)
        if value is None:
            return default if self.complete else None
        return truth(value)

    def values(self) -> list[Value]:
        return [*self.args, *self.kwargs.values()]


KEYWORD_ONLY = 99  # as a position for CallArgs.get


def truth(value: Value) -> bool | None:
    return bool(value.value) if isinstance(value, Const) else None


def integer(value: Value | None) -> int | None:
    return value.value if isinstance(value, Const) and type(value.value) is int else None


def is_none(value: Value | None) -> bool:
    return isinstance(value, Const) and value.value is None
