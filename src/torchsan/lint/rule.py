"""What all static rules share: which functions they look at, and how a finding is filed."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

from torchsan.findings.finding import Finding, Related, Role
from torchsan.findings.kind import Kind
from torchsan.lint.events import Listener
from torchsan.lint.state import ProgramState
from torchsan.lint.values import ProgramPoint
from torchsan.source.location import Location

_WRITES = re.compile(r"_\((?<!__\()|=(?:(?<=[-+*/\]]=)|(?<=\] =)|(?<=out=)|(?<=\.data =))(?!=)")


class FunctionText:
    """The source of a function, from which the rules decide cheaply whether it is worth interpreting.

    It has no comments, its strings are empty, and what is imported from torch or copy has its full name.
    `is_forward` says that it computes a module's output or loss. Then `init` is the source of the module's `__init__`.
    """

    def __init__(self, text: str, init: str, *, is_forward: bool) -> None:
        self.text, self.is_forward = text, is_forward
        has_in_place_layer = "inplace" in init or "U(True" in init  # as in `ReLU(True)`
        self.may_write = has_in_place_layer or "inplace" in text or bool(_WRITES.search(text))


class Rule(Listener):
    """Listens to the interpreter, and files the findings of one kind.

    A new one is made for the top level of each file, and for each function that is checked alone.
    """

    kind: ClassVar[Kind[Any]]
    triggers: ClassVar[tuple[str, ...]] = ()
    """Pieces of source that make a function worth interpreting, even if it writes nothing in place."""

    def __init__(self, state: ProgramState) -> None:
        self.state = state

    @classmethod
    def may_fire(cls, function: FunctionText) -> bool:
        """Whether it could find anything there. A function in which no rule could is skipped."""
        return function.may_write or any(map(function.text.__contains__, cls.triggers))

    def found(
        self,
        place: ProgramPoint,
        label: str = "",
        *,
        facts: Mapping[str, Any] | None = None,
        also: Iterable[Related] = (),
        **details: Any,
    ) -> None:
        """File a finding, once for each place. `details` are fields of `Finding`, such as `help`.

        With `is_hint=True` it is a hint, which a finding at the same place supersedes. It is one by itself where the
        interpreter has a doubt: see `ProgramState.maybe`.
        """
        if self.state.mode.expects_error:
            return
        at = _location_of(place)
        others = [other for other in also if other.location != at or other.role == "saved"]
        facts = dict(facts or {})
        finding = Finding(self.kind.name, self.kind.headline_for(facts), at, label, others, facts=facts, **details)
        if doubt := self.state.mode.doubt:
            finding.is_hint, finding.notes = True, [*finding.notes, doubt]
        filed, key = self.state.file.findings, (at.path, at.cell or 0, at.line, at.column, finding.kind)
        if key not in filed or (filed[key].is_hint and not finding.is_hint):
            filed[key] = finding


def related(role: Role, message: str, place: ProgramPoint | None) -> list[Related]:
    return [Related(role, message, _location_of(place))] if place else []


def _location_of(point: ProgramPoint) -> Location:
    function = point.frame.function
    return point.source.location(point.node, function.name if function else None)
