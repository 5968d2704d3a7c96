"""Picks the statements of one function that must run at a later place, for the later loss to use the new weights."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from torchsan.fix.plan import NoEdit
from torchsan.kinds.stale_weights.cures import moving
from torchsan.kinds.stale_weights.cures.dataflow import binds, header_of, jumps_out, overlap, reads, writes
from torchsan.kinds.stale_weights.cures.stale_pass import holds_any
from torchsan.syntax.code import code_of
from torchsan.syntax.liveness import later_reads
from torchsan.syntax.nodes import callee_of, is_within, start_of
from torchsan.syntax.scopes import variable_of


def statements_before(destination: Any, forward: Sequence[Any], fixed: Sequence[Any]) -> list[Any]:
    """Those that run before the destination, from the block of the forward calls on.

    A `with` stands for its statements, and so does a block that holds one of the `fixed` calls: a backward or a step.
    """

    def flattened(block: list[Any]) -> Iterable[Any]:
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


class Replay:
    """What is to run just before `destination`. A statement moves there if nothing needs it earlier, else it repeats.

    `forward` are the stale calls, and `wanted` the paths through which the later loss gets their results.
    """

    def __init__(self, destination: Any, forward: Sequence[Any], fixed: Sequence[Any], wanted: set[str]) -> None:
        self.destination, self._fixed = destination, fixed
        self.before = statements_before(destination, forward, fixed)
        self.stale = self._in_use([each for each in self.before if holds_any(each, forward)], wanted)
        self.moved: list[Any] = []
        self.repeated: list[Any] = []

    def _in_use(self, stale: list[Any], wanted: set[str]) -> list[Any]:
        """With those that only pass a stale result on, and without those whose results go to no later statement.

        Under autocast, the first call of a layer makes the copy of its weights that later calls use too.
        """
        tainted: set[str] = set()
        carriers = []
        for each in self.before:
            if each in stale or (_only_passes_on(each) and overlap(reads(each), tainted)):
                carriers.append(each)
                tainted |= writes(each)
        found = []
        for each in reversed(self.before):
            is_opaque = each in stale and not (binds(each) and all(map(str.isidentifier, writes(each))))
            if each in carriers and (is_opaque or overlap(writes(each), wanted)):
                found.append(each)
                wanted = (wanted - binds(each)) | reads(each)
        return found[::-1] or stale

    def last_writer(self, path: str, before: Any = None) -> Any:
        earlier = self.before[: self.before.index(before)] if before else self.before
        return next((each for each in reversed(earlier) if overlap(writes(each), [path])), None)

    def decide(self, sees_new_value: Callable[[ast.AST], bool] | None = None) -> None:
        """`sees_new_value` says which later reads do. Leave it out if the replay is sure to run before all of them."""
        replayed = list(self.stale)
        while True:
            self.moved = self._movable(replayed, sees_new_value)
            self.repeated = [each for each in replayed if each not in self.moved]
            if (earlier := self._overwritten_input()) is None:
                break
            replayed.append(earlier)
        if sees_new_value is None:
            self._require_no_clobbering()

    @property
    def statements(self) -> list[Any]:
        return [each for each in self.before if each in self.moved or each in self.repeated]

    def lines(self, renaming: moving.Renaming | None = None) -> list[str]:
        outer = moving.compounds_around(self.destination)
        pieces = [(each, moving.compounds_around(each)) for each in self.statements]
        withs = [(each, [c for c in around if isinstance(c, ast.With) and c not in outer]) for each, around in pieces]
        return moving.rendered(withs, self.moved, renaming)

    def _movable(self, replayed: list[Any], sees_new_value: Callable[[ast.AST], bool] | None) -> list[Any]:
        """What only logs a moved result moves with it."""
        candidates, tainted = [], set[str]()
        for each in self.before:
            if each in replayed or overlap(reads(each), tainted):
                candidates.append(each)
                tainted |= writes(each)
            else:
                tainted -= binds(each)
        needed = {path for path in tainted if sees_new_value and self._is_read_elsewhere(path, sees_new_value)}
        compounds = {c for each in [*self.before, self.destination] for c in moving.compounds_around(each)}
        in_headers = {path for c in compounds for part in header_of(c) for path in reads(part)}
        free = []
        for each in reversed(self.before):
            is_free = each in candidates and self._may_move(each) and (each not in replayed or bool(writes(each)))
            if is_free and not overlap(writes(each), needed | in_headers):
                free.append(each)
            else:
                needed = (needed - binds(each)) | reads(each)
        moved: list[Any] = []
        for each in reversed(free):
            if each in replayed or any(self.last_writer(path, each) in moved for path in reads(each)):
                moved.append(each)
        is_logging_lost = sees_new_value is not None and any(each not in replayed and not binds(each) for each in moved)
        return [] if is_logging_lost else moved

    def _may_move(self, statement: Any) -> bool:
        outer = moving.compounds_around(self.destination)
        is_as_often = all(isinstance(c, ast.With) or c in outer for c in moving.compounds_around(statement))
        return is_as_often and not holds_any(statement, self._fixed) and not jumps_out(statement)

    def _is_read_elsewhere(self, path: str, sees_new_value: Callable[[ast.AST], bool]) -> bool:
        if not path.isidentifier():
            return True
        later = (each for each in variable_of(path, self.destination).reads if not moving.lifted(each, self.before))
        return not all(map(sees_new_value, later))

    def _overwritten_input(self) -> Any:
        """A statement that must run again too, since what it gave to a replayed one is gone by then."""
        statements = self.statements
        for statement in statements:
            staying = [each for each in self.before[self.before.index(statement) :] if each not in self.moved]
            changed = {path for each in staying for path in writes(each)}
            for path in sorted(overlap(changed, reads(statement))):
                writer = self.last_writer(path, statement)
                if writer in statements or all(_is_harmless(each, path) for each in staying):
                    continue
                if writer is None or holds_any(writer, self._fixed) or statement not in (*self.stale, *self.repeated):
                    raise NoEdit(
                        f"`{path}` has changed by the time of the step, and the later loss needs its old value"
                    )
                return writer
        return None

    def _require_no_clobbering(self) -> None:
        statements = self.statements
        for path in sorted({path for each in statements for path in writes(each)}):
            if (writer := self.last_writer(path)) in statements or _is_harmless(writer, path):
                continue
            later = later_reads(path, writer) if path.isidentifier() else [self.destination]
            if any(not moving.lifted(each, self.before) for each in later):
                text = code_of(writer).quote(writer)
                raise NoEdit(f"the forward pass would overwrite the `{path}` of `{text}`, which is read later")


def _is_harmless(statement: Any, path: str) -> bool:
    """Whether it leaves the values of that path alone. It may still freeze or unfreeze them."""
    return not overlap(writes(statement), [path]) or callee_of(getattr(statement, "value", None)) == "requires_grad_"


def _only_passes_on(statement: Any) -> bool:
    value = getattr(statement, "value", None)
    if isinstance(statement, ast.Expr):
        return callee_of(value) == "append" and all(isinstance(each, ast.Name) for each in statement.value.args)  # type: ignore[attr-defined]
    holders = ast.Name, ast.Attribute, ast.Subscript, ast.Tuple, ast.List, ast.Dict
    return isinstance(statement, ast.Assign) and (isinstance(value, holders) or callee_of(value) == "dict")
