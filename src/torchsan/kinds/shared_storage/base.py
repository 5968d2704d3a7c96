"""What the runtime checks of shared-storage have in common: when they look, and how they file a finding."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import dropwhile, islice
from types import FrameType

from torchsan.checks.base import Check, related
from torchsan.findings.finding import Related
from torchsan.kinds.shared_storage import KIND, Copy
from torchsan.kinds.shared_storage.cures import facts_for, help_for
from torchsan.kinds.shared_storage.routes import Hop, route_to
from torchsan.source.ownership import is_user_code
from torchsan.syntax.code import code_of
from torchsan.syntax.help import alternatives
from torchsan.syntax.running import node_of
from torchsan.syntax.scopes import is_self
from torchsan.trace.sites import OUR_FOLDER, TORCH_FOLDER, CallSite, Instruction, frames

_FOLLOWED_CALLERS = 3


def is_due(visit: int, first_visits: int) -> bool:
    """True for the first visits, and then for ever fewer: those whose number is a power of two."""
    return visit <= first_visits or not visit & (visit - 1)


def frames_from(start: Instruction) -> list[FrameType]:
    """The frame that runs this instruction, and its nearest callers, without decorators such as `torch.no_grad`."""
    outwards: Iterator[FrameType] = dropwhile(lambda frame: frame.f_code is not start.code, frames())
    own = (frame for frame in outwards if not frame.f_code.co_filename.startswith((TORCH_FOLDER, OUR_FOLDER)))
    return list(islice(own, 1 + _FOLLOWED_CALLERS))


def call_path(stack: list[FrameType]) -> tuple[Instruction, ...]:
    return tuple(Instruction(frame.f_code, frame.f_lasti) for frame in stack)


@lru_cache(maxsize=4096)
def route_in(node: ast.expr, path: tuple[Instruction, ...]) -> list[Hop]:
    """`route_to` for a node of the first instruction. The callers are parsed only if the route leads into them."""
    route = route_to(node)
    if not route or route[-1].owner is not None:
        return route
    calls = [node_of(each) for each in path[1:]]
    route = route_to(node, calls)
    if is_self(route[-1].node):  # a wrapper, or `Module.__call__`, may stand between the method and its caller
        for depth, call in list(enumerate(calls, 1))[route[-1].depth :]:
            called = route_to(getattr(call, "func", None))
            route += [hop._replace(depth=depth) for hop in called]
    return route


class SharingCheck(Check):
    """Files a finding at the source that lacks a copy."""

    kind = KIND

    def report(
        self,
        origin: ast.AST | None,
        copy: Copy,
        label: str,
        damage: CallSite,
        effect: str,
        *,
        also: Sequence[Related] = (),
        rivals: Sequence[ast.AST] = (),
        alternative: str | None = None,
        is_hint: bool = False,
    ) -> None:
        """`label` says what is wrong at the origin, and `effect` what that makes of the write or step at `damage`.

        The finding stands at the damage if the origin is unknown, or lies in an installed package. `rivals`
        may lack the copy just as well as the origin, and `alternative` is a second line of help.
        """
        at = code_of(origin).location(origin) if origin else None
        is_own = at is not None and is_user_code(at.path)
        if self.counts_repeat(at if at and is_own else damage, is_hint=is_hint):
            return
        facts = facts_for(origin, copy if is_own and not rivals else "")
        helps = alternatives(help_for(origin if is_own else None, facts), alternative)
        also = [*also, *(Related("created", "or this", code_of(each).location(each)) for each in rivals[:2])]
        if at and is_own:
            places = [*related("written", effect, damage), *also]
            self.found(at, label, facts=facts, also=places, help=helps, is_hint=is_hint)
        else:
            places = [*related("created", label, at), *also]
            self.found(damage, effect.removeprefix("so "), facts=facts, also=places, help=helps, is_hint=is_hint)
