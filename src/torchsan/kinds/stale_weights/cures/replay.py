"""Picks the statements of one function that must run at a later place, for the later loss to use the new weights."""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from torchsan.fix.plan import NoEdit
from torchsan.kinds.stale_weights.cures import moving
from torchsan.kinds.stale_weights.cures.dataflow import binds, free_name, header_of, jumps_out, overlap, reads, writes
from torchsan.kinds.stale_weights.cures.stale_pass import CARRIED, Meeting, holds_any
from torchsan.syntax.code import Change, code_of
from torchsan.syntax.liveness import later_reads
from torchsan.syntax.nodes import callee_of, is_within, parent_of, start_of
from torchsan.syntax.scopes import variable_of

AGAIN = "# Again, since the step has changed the weights."


def destinations(meeting: Meeting, results: set[str]) -> Iterator[tuple[Any, set[str]]]:
    """The first statement after the step that uses a stale result, and all that is read from there to the backward.

    If that statement is an `if` around the backward call, the first such statement inside it comes next.
    """
    if meeting.loop:
        block = meeting.loop.body
    else:
        block = moving.common_block([meeting.step, meeting.backward])
        block = block[block.index(moving.lifted(meeting.step, block)) + 1 :]
    if moving.lifted(meeting.backward, block) is None:
        raise NoEdit(CARRIED)
    while last := moving.lifted(meeting.backward, block):
        block = block[: block.index(last) + 1]
        at = next((at for at, each in enumerate(block) if overlap(reads(each), results)), len(block) - 1)
        # A `zero_grad` belongs with the backward call that follows it.
        is_cleared = block[at] is last and at > 0 and _called_by(block[at - 1]) == "zero_grad"
        yield block[at - 1] if is_cleared else block[at], {path for each in block[at:] for path in reads(each)}
        if block[at] is not last or not isinstance(last, ast.If) or overlap(reads(last.test), results):
            return
        block = last.body


def statements_before(destination: Any, forward: Sequence[Any], fixed: Sequence[Any]) -> list[Any]:
    """Those that run before the destination, from the block of the forward calls on.

    A `with` stands for its statements, and so does a block that holds one of the `fixed` calls: a backward or a step.
    """

    def flattened(block: list[Any]) -> Iterator[Any]:
        for each in (each for each in block if start_of(each) < start_of(destination)):
            blocks = [getattr(each, field, []) for field in ("body", "orelse", "finalbody")]
            if is_within(destination, each):
                yield from flattened(next((part for part in blocks if moving.lifted(destination, part)), []))
            elif isinstance(each, ast.With) or (blocks[0] and holds_any(each, fixed)):
                yield from flattened([statement for part in blocks for statement in part])
            else:
                yield each

    block = moving.common_block([destination, *forward])
    while (outer := moving.compounds_around(block[0])) and isinstance(outer[-1], ast.With):
        block = moving.common_block([outer[-1]])
    return list(flattened(block))


def under_their_withs(statements: Sequence[Any], destination: Any) -> list[tuple[Any, list[Any]]]:
    """Each statement with the `with` blocks, such as `autocast`, that it would leave by going to the destination."""
    outer = moving.compounds_around(destination)

    def withs(statement: Any) -> list[Any]:
        return [each for each in moving.compounds_around(statement) if isinstance(each, ast.With) and each not in outer]

    return [(each, withs(each)) for each in statements]


class Replay:
    """What is to run just before `destination`. A statement moves there if nothing needs it earlier, else it repeats.

    `forward` are the stale calls, and `wanted` the paths through which the later loss gets their results. If a later
    read may happen without the replay, `sees_new_value` says which cannot. The statements that are `staying`
    keep their place, and the old values that they read.
    """

    def __init__(
        self,
        destination: Any,
        forward: Sequence[Any],
        fixed: Sequence[Any],
        wanted: set[str],
        sees_new_value: Callable[[ast.AST], bool] | None = None,
        staying: Collection[Any] = (),
    ) -> None:
        self._staying = staying
        self.destination, self._fixed, self._sees_new_value = destination, fixed, sees_new_value
        self._before = statements_before(destination, forward, fixed)
        self.stale = self._in_use([each for each in self._before if holds_any(each, forward)], wanted)
        self._decide(self.stale)

    @property
    def statements(self) -> list[Any]:
        return [each for each in self._before if each in self.moved or each in self.repeated]

    def last_writer(self, path: str, before: Any = None) -> Any:
        earlier = self._before[: self._before.index(before)] if before else self._before
        return next((each for each in reversed(earlier) if overlap(writes(each), [path])), None)

    def in_place(self) -> list[Change]:
        """The changes that run it at the destination itself."""
        self._add_writers(is_inner_function=False)
        lines = self._lines(self._renaming())
        if any(each in self.stale for each in self.repeated):
            lines.insert(0, AGAIN)
        return moving.cut(self.moved) + moving.paste_before(self.destination, lines)

    def as_function_body(self) -> list[str]:
        """Its lines for an inner function, which cannot read an outer variable that it also binds."""
        self._add_writers(is_inner_function=True)
        return self._lines({})

    def _lines(self, renaming: moving.Renaming) -> list[str]:
        return moving.rendered(under_their_withs(self.statements, self.destination), self.moved, renaming)

    def _in_use(self, stale: list[Any], wanted: set[str]) -> list[Any]:
        """With those that only pass a stale result on, and without those whose results go to no later statement.

        Under autocast, the first call of a layer makes the copy of its weights that later calls use too.
        """
        tainted: set[str] = set()
        carriers = []
        for each in self._before:
            if each in stale or (_only_passes_on(each) and overlap(reads(each), tainted)):
                carriers.append(each)
                tainted |= writes(each)
        found = []
        for each in reversed(carriers):
            is_opaque = each in stale and not (binds(each) and all(map(str.isidentifier, writes(each))))
            if is_opaque or overlap(writes(each), wanted):
                found.append(each)
                wanted = (wanted - binds(each)) | reads(each)
        return found[::-1] or stale

    def _decide(self, replayed: list[Any]) -> None:
        """What only uses a moved result, as for a log, moves with it."""
        candidates, tainted = [], set[str]()
        for each in self._before:
            if each in replayed or overlap(reads(each), tainted):
                candidates.append(each)
                tainted |= writes(each)
            else:
                tainted -= binds(each)
        needed = set(filter(self._is_read_without_replay, tainted))
        compounds = {outer for each in [*self._before, self.destination] for outer in moving.compounds_around(each)}
        in_headers = {path for outer in compounds for part in header_of(outer) for path in reads(part)}
        free = []
        for each in reversed(self._before):
            may_move = each in candidates and self._may_move(each, each in replayed)
            if may_move and not overlap(writes(each), needed | in_headers):
                free.append(each)
            else:
                needed = (needed - binds(each)) | reads(each)
        self.moved: list[Any] = []
        for each in reversed(free):
            if each in replayed or any(self.last_writer(path, each) in self.moved for path in reads(each)):
                self.moved.append(each)
        self.repeated = [each for each in replayed if each not in self.moved]

    def _may_move(self, statement: Any, is_replayed: bool) -> bool:
        if holds_any(statement, self._fixed) or jumps_out(statement) or statement in self._staying:
            return False
        if is_replayed and not writes(statement):  # nothing shows who needs its results
            return False
        if not is_replayed and not binds(statement) and self._sees_new_value:  # a log must not become rarer
            return False
        outer = moving.compounds_around(self.destination)
        return all(isinstance(each, ast.With) or each in outer for each in moving.compounds_around(statement))

    def _is_read_without_replay(self, path: str) -> bool:
        if self._sees_new_value is None or not path.isidentifier():
            return self._sees_new_value is not None
        later = (each for each in variable_of(path, self.destination).reads if not moving.lifted(each, self._before))
        return not all(map(self._sees_new_value, later))

    def _add_writers(self, *, is_inner_function: bool) -> None:
        """A statement must run again too, if what it gave to a replayed one is gone by then."""
        replayed = list(self.stale)
        while writer := next(self._missing_writers(is_inner_function), None):
            replayed.append(writer)
            self._decide(replayed)

    def _missing_writers(self, is_inner_function: bool) -> Iterator[Any]:
        statements = self.statements
        for statement in statements:
            staying = [each for each in self._before[self._before.index(statement) :] if each not in self.moved]
            changed = {path for each in staying if not _only_freezes(each) for path in writes(each)}
            if is_inner_function:
                changed |= {path for each in statements for path in writes(each) if path.isidentifier()}
            for path in sorted(overlap(changed, reads(statement))):
                if (writer := self.last_writer(path, statement)) in statements:
                    continue
                if writer is None or holds_any(writer, self._fixed):
                    raise NoEdit(f"`{path}` changes before the step, and the later loss needs its old value")
                yield writer

    def _renaming(self) -> moving.Renaming:
        """A variable gets another name in the replay if the code has used it for something else since."""
        statements, renaming = self.statements, {}
        for path in sorted({path for each in statements for path in writes(each)}):
            if (writer := self.last_writer(path)) in statements or _only_freezes(writer):
                continue
            later = later_reads(path, writer) if path.isidentifier() else [self.destination]
            if all(moving.lifted(each, self._before) for each in later):
                continue
            first = next(each for each in statements if overlap([path], reads(each) | writes(each)))
            if not path.isidentifier() or path not in binds(first) or path in reads(first):
                text = code_of(writer).quote(writer)
                raise NoEdit(f"the forward pass would overwrite the `{path}` of `{text}`, which is read later")
            renaming[variable_of(path, self.destination)] = free_name(f"new_{path}", self.destination)
        return renaming


def _called_by(statement: Any) -> str | None:
    return callee_of(getattr(statement, "value", None))


def _only_freezes(statement: Any) -> bool:
    return _called_by(statement) == "requires_grad_"


def _only_passes_on(statement: Any) -> bool:
    if _called_by(statement) == "append":
        return all(isinstance(each, ast.Name) for each in statement.value.args)
    holders = ast.Name, ast.Attribute, ast.Subscript, ast.Tuple, ast.List, ast.Dict
    if not isinstance(statement, ast.Assign):
        return False
    return isinstance(statement.value, holders) or _makes_a_container(statement.value)


def _makes_a_container(value: ast.expr) -> bool:
    if not isinstance(value, ast.Call) or not isinstance(value.func, ast.Name):
        return False
    definitions = variable_of(value.func.id, value).bindings
    is_class = any(
        isinstance(each, ast.ClassDef) or _called_by(parent_of(each)) == "namedtuple" for each in definitions
    )
    return is_class or value.func.id in ("dict", "SimpleNamespace")
