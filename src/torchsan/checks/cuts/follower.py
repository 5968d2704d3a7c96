"""Passes marks from each call's arguments to its results, and notes where a graph ends."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from torchsan.checks.cuts import operands
from torchsan.checks.cuts.leaves import LeafIndex
from torchsan.checks.cuts.losses import EXPLICIT, FUNCTION, NO_GRAD, SAMPLE, CutPlace
from torchsan.checks.cuts.marks import UNMARKED, Mark, MarkTable, Summand, joined, one_for_each_line
from torchsan.checks.cuts.numbers import Numbers, is_numpy_scalar
from torchsan.operators import operator
from torchsan.trace import functions, torch_frames
from torchsan.trace.events import Call
from torchsan.trace.nodes import Node, node_number, walk
from torchsan.trace.private import grad_fn_of, root_of
from torchsan.trace.sites import CallSite, user_stack

_MOST_TERMS = 64


class Follower:
    """Knows the `Mark` of each tensor that was made by the calls which it was shown."""

    def __init__(self) -> None:
        self.index, self.numbers = LeafIndex(), Numbers()
        self._marks = MarkTable()
        self._places: dict[Hashable, CutPlace] = {}
        self._cut_nodes: dict[int, set[CutPlace]] = {}
        """The nodes of the tensors that explicit cuts have taken, until a backward pass reaches them."""
        self._open_regions: set[CutPlace] = set()
        """The `no_grad` cuts since gradients were last on. What is computed from one belongs to the same cut."""

    def forget(self) -> None:
        """Calls will go unseen, so the marks would become wrong."""
        self._marks.clear()
        self._cut_nodes.clear()
        self.numbers.clear()

    def note_backward(self, roots: list[Node]) -> None:
        if self._cut_nodes:
            for node in walk(roots):
                for place in self._cut_nodes.pop(node_number(node), ()):
                    place.is_graph_used = True

    def places_at(self, site: CallSite) -> list[CutPlace]:
        return [each for each in self._places.values() if each.site.instruction == site.instruction]

    def follow(self, call: Call) -> bool:
        """Says whether the call may have to do with a loss."""
        if self._open_regions and torch.is_grad_enabled():
            self._open_regions.clear()
        if not self._marks and not self.numbers and not _meets_a_gradient(call):
            return False  # as in a loop that trains nothing
        if call.name in operands.TO_PYTHON:
            self._leave_pytorch(call)
            return True
        for results, sources in operands.flows_of(call):
            for result in results:
                self._mark_result(call, result, sources)
        return True

    def detach_in_place(self, call: Call) -> None:
        """Call this before `detach_`, while the tensor has its graph."""
        if isinstance(tensor := call.receiver, Tensor) and tensor.requires_grad:
            self._marks.set(tensor, self._cut(call.site, "detach_", [tensor], self.mark_of(tensor)))

    def mark_of(self, tensor: Tensor) -> Mark:
        mark = self._marks.of(tensor)
        if mark.hidden_at and not tensor.requires_grad and not functions.is_in_forward():
            mark = mark.through(self._place(mark.hidden_at, FUNCTION), mark.hidden)
            self._marks.set(tensor, mark)
        return mark

    def terms_of(self, tensor: Tensor, site: CallSite) -> tuple[Summand, ...]:
        """`site` stands for the place of a tensor that no call was seen to make."""
        mark = self.mark_of(tensor)
        return mark.terms or (Summand(mark.hidden_at or site, self.index.behind(tensor) | mark.hidden, mark),)

    def _leave_pytorch(self, call: Call) -> None:
        tensor = call.receiver
        if not isinstance(tensor, Tensor) or functions.is_in_forward():
            return
        mark = self.mark_of(tensor)
        name = call.name.strip("_")
        if tensor.requires_grad:
            mark = self._cut(call.site, name, [tensor], mark)
        elif mark.cuts and name in ("numpy", "array"):
            mark.last_cut.is_exported = True
        if mark.cuts:
            self.numbers.add(call.result, self._place(call.site, name), Mark(mark.cuts))

    def _mark_result(self, call: Call, result: Tensor, sources: list[Tensor]) -> None:
        is_written = call.target is not None
        if is_written and _is_weight(root_of(result)) and call.name != "requires_grad_":
            return  # an update or an initialisation
        if not is_written and any(result is each for each in sources) and call.name not in operands.CONSTRUCTORS:
            return
        marks = [self.mark_of(each) for each in sources]
        numbers = self._marks_of_numbers(call)
        if functions.is_in_forward():
            mark = self._in_custom_function(call, sources, [*marks, *numbers])
        elif _has_graph(result) and torch.is_grad_enabled():
            mark = self._in_graph(call, sources, marks, numbers)
        else:
            mark = joined([*marks, *numbers])
            if cut_off := [each for each in sources if each.requires_grad and each is not result]:
                mark = self._cut(call.site, call.name, cut_off, mark)
            elif mark.acting:
                mark = Mark(mark.cuts)
            is_rewrap = call.name in operands.CONSTRUCTORS or (call.name == "requires_grad_" and result.requires_grad)
            if is_rewrap and mark.cuts and not cut_off:
                mark.last_cut.rewrapped_at = call.site
        if result.numel() <= _MOST_TERMS and (mark.cuts or result.requires_grad) and not functions.is_in_forward():
            mark = mark._replace(terms=self._terms(call, result, sources, mark, numbers))
        self._marks.set(result, mark)
        if is_written and mark.cuts and (base := root_of(result)) is not result:
            self._marks.set(base, joined((self._marks.of(base), mark)))

    def _marks_of_numbers(self, call: Call) -> list[Mark]:
        arguments = operands.plain_arguments(call)
        marks = self.numbers.marks_in(arguments)
        is_new_tensor = call.name in operands.CONSTRUCTORS and not isinstance(_data_of(call), Tensor)
        if is_new_tensor or self.numbers.has_new_numpy_scalar(call.site, arguments):
            marks += self.numbers.marks_by_source(call.site)
        return marks

    def _in_custom_function(self, call: Call, sources: list[Tensor], marks: list[Mark]) -> Mark:
        """Gradients are off here, but the Function will give its results a graph."""
        read = 0
        for each in sources:
            read |= self.index.behind(each)
        mark = joined(marks).acting_on_gradient()
        return mark._replace(hidden=mark.hidden | read, hidden_at=call.site) if mark.hidden | read else mark

    def _in_graph(self, call: Call, sources: list[Tensor], marks: list[Mark], numbers: list[Mark]) -> Mark:
        if not numbers and all(each is UNMARKED for each in marks):
            return UNMARKED
        for source, mark in zip(sources, marks, strict=True):
            if mark.cuts and _is_weight(source):
                mark.last_cut.rewrapped_at = mark.last_cut.rewrapped_at or call.site
        if operands.is_linear(call):
            return joined([*marks, *numbers])
        scaled = operands.scaled_by_constant(call, sources)
        marks = [
            mark if each is scaled else mark.acting_on_gradient() for each, mark in zip(sources, marks, strict=True)
        ]
        return joined([*marks, *(each.acting_on_gradient() for each in numbers)])

    def _cut(self, site: CallSite, name: str, sources: list[Tensor], mark: Mark) -> Mark:
        leaves = mark.hidden
        for each in sources:
            leaves |= self.index.behind(each)
        if not leaves:
            return Mark(mark.cuts)
        place = self._place_of_cut(site, name.strip("_"), mark)
        if place.operation in EXPLICIT:
            self._note_taken(place, sources[0])
        return mark.through(place, leaves)

    def _note_taken(self, place: CutPlace, tensor: Tensor) -> None:
        place.term_lines.update((term.site, term.stack) for term in self._marks.of(tensor).terms)
        if (node := grad_fn_of(tensor)) is None:
            place.takes_leaves = True
        elif not place.is_graph_used:
            self._cut_nodes.setdefault(node_number(node), set()).add(place)

    def _place_of_cut(self, site: CallSite, name: str, mark: Mark) -> CutPlace:
        is_switched_off = not torch.is_grad_enabled()
        if torch_frames.is_in_distribution(site) and (is_switched_off or operator(name).may_be_random):
            distribution = torch_frames.distribution_being_sampled()
            if distribution is not None:
                place = self._place(site, SAMPLE)
                place.has_rsample = distribution.has_rsample
                return place
        if not is_switched_off or name in EXPLICIT:
            return self._place(site, name)
        place = next((each for each in mark.cuts if each in self._open_regions), None) or self._place(site, NO_GRAD)
        self._open_regions.add(place)
        return place

    def _place(self, site: CallSite, operation: str) -> CutPlace:
        stack = tuple(user_stack())
        key = site.instruction, operation, stack
        if key not in self._places:
            self._places[key] = CutPlace(site, operation, stack)
        return self._places[key]

    def _terms(
        self, call: Call, result: Tensor, sources: list[Tensor], mark: Mark, numbers: list[Mark]
    ) -> tuple[Summand, ...]:
        """Those of a scalar, or of a row of stacked scalars."""
        is_scalar = result.numel() == 1
        keeps_graph = _has_graph(result) or not any(each.requires_grad for each in sources)
        terms = self._terms_passed_on(call, sources, numbers, is_scalar=is_scalar) if keeps_graph else ()
        if len(terms) > _MOST_TERMS:
            terms = one_for_each_line(terms)
        if not is_scalar or 0 < len(terms) <= _MOST_TERMS:
            return terms
        if _is_weight(result) and not mark.cuts:
            return ()  # a term is at the line that uses a weight, and not at the one that made it
        return (Summand(call.site, self.index.behind(result) | mark.hidden, mark, stack=tuple(user_stack())),)

    def _terms_passed_on(
        self, call: Call, sources: list[Tensor], numbers: list[Mark], *, is_scalar: bool
    ) -> tuple[Summand, ...]:
        if (call.name in operands.SUMS and is_scalar) or call.name in operands.JOINS:
            if any(each.numel() != 1 for each in sources):
                return ()
            terms = [term for each in sources for term in self.terms_of(each, call.site)]
            added = [float(each) for each in call.args[:2] if isinstance(each, float) or is_numpy_scalar(each)]
            terms += [Summand(call.site, 0, joined(numbers), None if numbers else each) for each in added]
            return tuple(each for each in terms if each.leaves or each.mark.cuts or each.number)
        scaled = operands.scaled_by_constant(call, sources)
        if scaled is None:
            return self._marks.of(sources[0]).terms if sources and call.name in operands.KEEPING_TERMS else ()
        if not scaled.requires_grad:
            scaled = next((each for each in sources if self._marks.of(each).terms), scaled)
        if not is_scalar and not self._marks.of(scaled).terms:
            return ()
        factor = joined([*(self.mark_of(each) for each in sources if each is not scaled), *numbers])
        terms = list(self.terms_of(scaled, call.site))
        if factor.cuts:
            acting = factor.acting_on_gradient()
            terms = [each._replace(mark=joined((each.mark, acting if each.leaves else factor))) for each in terms]
        return tuple(terms)


def _meets_a_gradient(call: Call) -> bool:
    if call.name == "requires_grad_" or (isinstance(call.result, Tensor) and call.result.requires_grad):
        return True
    return any(each.requires_grad for each in call.tensors())


def _has_graph(tensor: Tensor) -> bool:
    return tensor.requires_grad and grad_fn_of(tensor) is not None


def _is_weight(tensor: Tensor) -> bool:
    return isinstance(tensor, Parameter) or (tensor.requires_grad and tensor.is_leaf)


def _data_of(constructor: Call) -> Any:
    return constructor.argument(1 if constructor.name == "new_tensor" else 0, "data")
