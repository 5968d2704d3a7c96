"""Notes the ties that a conversion, a load or a copy breaks, and reports those that are still broken in training."""

from __future__ import annotations

import ast
import weakref
from collections import deque
from dataclasses import dataclass
from enum import Enum, auto
from itertools import takewhile
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module, Parameter

from torchsan.checks.base import Check, Reporter, related
from torchsan.checks.parameter_placements import ParameterPlacements
from torchsan.kinds.broken_tie import KIND, Facts, messages
from torchsan.kinds.broken_tie.cures import TIE_AGAIN, is_optional, tie_again, tie_by_assignment
from torchsan.kinds.broken_tie.slots import Slot, is_transposed, share_memory, slots_of, tied_groups
from torchsan.regions.region import Region
from torchsan.syntax.code import code_of
from torchsan.syntax.help import help_line
from torchsan.syntax.nodes import callee_of
from torchsan.syntax.running import node_of
from torchsan.trace.devices import SyncBudget
from torchsan.trace.events import Step
from torchsan.trace.private import unobserved
from torchsan.trace.sites import OUR_FOLDER, CallSite, frames, here
from torchsan.trace.storage_records import record_of

_MOST_TIES = 256
_MOST_ASSIGNMENTS = 20_000


class Sharing(Enum):
    """What two tied slots have in common."""

    PARAMETER = auto()
    TRANSPOSE = auto()
    """Two parameters read one memory differently."""
    MEMORY = auto()
    """Two parameters read it alike, which may also be a way to give both the same first values."""


class Tie(NamedTuple):
    """The slot `tied` was given what `original` holds."""

    tied: Slot
    original: Slot
    sharing: Sharing
    site: CallSite | None


@dataclass(slots=True, eq=False)
class Break:
    """A call after which a tie no longer held, and which no assignment has followed."""

    tie: Tie
    site: CallSite
    names: tuple[str, str]
    assignment: str = ""
    """The one that mends it, as in `Facts`."""
    may_be_meant: bool = False
    """Whether a library's function made the call, or the checkpoint has other values for each."""

    @property
    def parameters(self) -> list[Tensor]:
        return [each for each in (self.tie.tied.parameter, self.tie.original.parameter) if each is not None]

    @property
    def is_open(self) -> bool:
        """Whether both are still there, and have less in common than they had."""
        if len(set(map(id, self.parameters))) < 2:
            return False
        return self.tie.sharing is Sharing.PARAMETER or not share_memory(*self.parameters)

    @property
    def is_sure(self) -> bool:
        """Plain SGD trains two parameters on one memory just as it trains one, so those are only suspect."""
        return not (self.may_be_meant or self.tie.sharing is Sharing.MEMORY or share_memory(*self.parameters))


class _Copies(NamedTuple):
    """The `id`s of two parameters that a running `deepcopy` has separated. Their modules do not hold them yet."""

    modules: list[weakref.ref[Module]]
    ids: tuple[int, int]
    sharing: Sharing
    tied_at: CallSite | None
    site: CallSite


class BrokenTie(Check):
    """Compares a module's ties before and after each call that may replace its parameters."""

    kind = KIND
    needs = (ParameterPlacements,)

    def __init__(self, reporter: Reporter, placements: ParameterPlacements) -> None:
        super().__init__(reporter)
        self._placements, self._syncs = placements, SyncBudget()
        self._first_slots: dict[int, Slot] = {}  # by the `id` of the parameter that each was given
        self._assigned: deque[Tie] = deque(maxlen=_MOST_TIES)
        self._before: dict[int, list[tuple[Tie, int]]] = {}  # by module: each tie, with its parameter's `id`
        self._copies: deque[_Copies] = deque(maxlen=_MOST_TIES)
        self._breaks: deque[Break] = deque(maxlen=_MOST_TIES)

    def after_parameter_assignment(self, module: Module, name: str) -> None:
        slot = Slot.of(module, name)
        self._find_copies()
        for each in [each for each in self._breaks if slot.key in (each.tie.tied.key, each.tie.original.key)]:
            if each.tie.tied.key == slot.key or not self._has_siblings(each):
                self._breaks.remove(each)  # tied again, or given another parameter on purpose
        if (parameter := slot.parameter) is None:
            return
        first = self._first_slots.get(id(parameter))
        if first and first.key != slot.key and first.parameter is parameter:
            self._assigned.append(Tie(slot, first, Sharing.PARAMETER, here()))
            return
        if len(self._first_slots) >= _MOST_ASSIGNMENTS:
            self._first_slots.clear()
        self._first_slots[id(parameter)] = slot

    def _has_siblings(self, one: Break) -> bool:
        """Whether further slots were tied to the same original, so that one assignment to it cannot mend them all."""
        return sum(each.tie.original.key == one.tie.original.key for each in self._breaks) > 1

    # Conversions and loading

    def before_replacing_parameters(self, module: Module) -> None:
        self._find_copies()
        slots = slots_of(module.modules())
        inside = {slot.key for slot in slots}
        for tie in self._assigned:  # the other end may lie outside this module
            if tie.tied.key in inside or tie.original.key in inside:
                slots += tie[:2]
        ties = [tie for group in tied_groups(slots) for tie in self._ties_in(group)]
        if ties:
            self._before[id(module)] = [(tie, id(tie.original.parameter)) for tie in ties]
        else:
            self._before.pop(id(module), None)

    def _ties_in(self, group: list[Slot]) -> list[Tie]:
        assigned = {tie.tied.key: tie for tie in self._assigned if tie.tied.module() is not None}
        original = next((slot for slot in group if slot.key not in assigned), group[0])
        ties = []
        for slot in group:
            ours, theirs = slot.parameter, original.parameter
            if slot is original or ours is None or theirs is None:
                continue
            if ours is theirs:
                site = assigned[slot.key].site if slot.key in assigned else None
                ties.append(Tie(slot, original, Sharing.PARAMETER, site))
            elif shared := self._shared_memory(ours, theirs):
                ties.append(Tie(slot, original, *shared))
        return ties

    def _shared_memory(self, first: Tensor, second: Tensor) -> tuple[Sharing, CallSite | None] | None:
        """How and where two parameters on one memory were tied. None if they are better off apart."""
        placement = self._placements.of_last(record_of(first), id(first), id(second))
        if is_transposed(first, second):
            return Sharing.TRANSPOSE, placement and placement.site
        may_share_a_source = placement is None or placement.source is not None  # as far as a gap may have hidden that
        is_source_shared = may_share_a_source if self.reporter.follows_gap else placement and placement.is_source_shared
        is_tie = first.requires_grad and second.requires_grad and not is_source_shared
        return (Sharing.MEMORY, placement and placement.site) if is_tie else None

    def after_replacing_parameters(self, module: Module) -> None:
        known = {each.tie.tied.key for each in self._breaks if each.tie.tied.module() is not None}
        for tie, former in self._before.pop(id(module), ()):
            ours, theirs = tie.tied.parameter, tie.original.parameter
            if ours is None or theirs is None or ours is theirs or tie.tied.key in known:
                continue
            if tie.sharing is not Sharing.PARAMETER and share_memory(ours, theirs):
                continue
            # A partial load leaves one of them as it was, and then the loaded one is the one to keep.
            tied, original = (tie.original, tie.tied) if id(theirs) == former else (tie.tied, tie.original)
            site = here()
            call = node_of(site)
            are_both_loaded = callee_of(call) == "load_state_dict" and former not in (id(ours), id(theirs))
            may_be_meant = not _is_called_on(module, site) or (are_both_loaded and self._differ(ours, theirs, site))
            paths = tied.source_in(module), original.source_in(module)
            can_assign = all(paths) and not may_be_meant and tie.sharing is Sharing.PARAMETER
            can_assign &= not is_optional(tie.site and node_of(tie.site), call)
            assignment = " = ".join("{0}" + path for path in paths) if can_assign else ""
            names = tied.name_in(module), original.name_in(module)
            self._breaks.append(Break(tie, site, names, assignment, may_be_meant))

    def _differ(self, first: Tensor, second: Tensor, site: CallSite) -> bool:
        if first.device != second.device or record_of(first) is None or not self._syncs.allows(first.device, site):
            return False
        with unobserved():
            return not torch.equal(first, second)

    # Copying

    def after_parameter_deepcopy(self, original: Parameter, memo: dict[int, Any]) -> None:
        """It keeps one parameter one. But of two on one memory, each gets its own."""
        if (record := record_of(original)) is None:
            return
        copied: dict[object, tuple[int, int]] = record.listener_state.setdefault(self, {})
        memory, ids = Region.of(original).span, (id(original), id(memo[id(original)]))
        earlier, its_copy = copied.get(memory, ids)
        if earlier == id(original) or id(memo.get(earlier)) != its_copy:
            copied[memory] = ids
            return
        other = next((each for each in memo.get(id(memo), ()) if id(each) == earlier), None)  # deepcopy keeps them all
        if other is not None and share_memory(original, other) and (shared := self._shared_memory(original, other)):
            modules = [weakref.ref(each) for each in memo.values() if isinstance(each, Module)]
            self._copies.append(_Copies(modules, (ids[1], its_copy), *shared, here()))

    def _find_copies(self) -> None:
        while self._copies:
            copies = self._copies.popleft()
            modules = [module for each in copies.modules if (module := each()) is not None and vars(module)]
            slots = {id(slot.parameter): slot for slot in slots_of(modules)}
            tied, original = map(slots.get, copies.ids)
            if tied and original:
                tie = Tie(tied, original, copies.sharing, copies.tied_at)
                names = tied.name_in(modules[0]), original.name_in(modules[0])
                self._breaks.append(Break(tie, copies.site, names))

    # Training

    def after_step(self, step: Step) -> None:
        self._find_copies()
        if not self._breaks:
            return
        updated = set(map(id, step.updated))
        self._breaks = deque((each for each in self._breaks if each.is_open), maxlen=_MOST_TIES)
        trained = [each for each in self._breaks if not updated.isdisjoint(map(id, each.parameters))]
        for site in dict.fromkeys(each.site.instruction for each in trained):
            breaks = [each for each in self._breaks if each.site.instruction == site]
            self._report(breaks, step)
            for each in breaks:
                self._breaks.remove(each)

    def _report(self, breaks: list[Break], step: Step) -> None:
        """One call may break several ties. The report names the surest, and the help mends them all."""
        idle = set(map(id, step.idle))  # such a parameter may be only a second name, which the model never uses
        sure = [each for each in breaks if each.is_sure and idle.isdisjoint(map(id, each.parameters))]
        first = (sure or breaks)[0]
        site, label, effect = (
            CallSite(first.site.code, first.site.lasti),
            messages.separated(*first.names),
            messages.TRAINED,
        )
        if share_memory(*first.parameters):
            label += " on one memory"
            effect = "this steps on each one's share of the gradient, with a state for each"
        assignments = dict.fromkeys(each.assignment for each in breaks)
        facts = Facts(ties="; ".join(assignments) if all(assignments) else "")
        also = related("created", messages.TIED, first.tie.site) + related("written", effect, step.site)
        helps = [_help(first.tie, facts, node_of(site))]
        self.found(site, label, facts=facts, also=also, help=helps, is_hint=not sure)


def _help(tie: Tie, facts: Facts, call: ast.AST | None) -> str:
    if tie.sharing is Sharing.TRANSPOSE:
        return "keep one parameter, and transpose it in `forward`, as in `F.linear(x, weight.t())`"
    if tie.sharing is Sharing.MEMORY:
        advice, made = (
            "if they are meant to stay tied, give both modules the same parameter",
            tie.site and node_of(tie.site),
        )
        return help_line(advice, tie_by_assignment(code_of(made), made), code_of(made), call) if made else advice
    return help_line(*tie_again(code_of(call), call, facts), code_of(call), call) if call else TIE_AGAIN


def _is_called_on(module: Module, site: CallSite) -> bool:
    """Whether the user's line called a method of the module itself, and not a library's function that did so."""
    classes = {each.__qualname__ for each in type(module).__mro__}
    for frame in takewhile(lambda frame: frame.f_code is not site.code, frames()):
        owner, _, method = frame.f_code.co_qualname.partition(".")
        if not frame.f_code.co_filename.startswith(OUR_FOLDER) and not (owner in classes and hasattr(Module, method)):
            return False
    return True


CHECKS = [BrokenTie]
