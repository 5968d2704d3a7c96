"""Reports the variables that keep the graphs of a loop's steps, where no backward needs those graphs."""

from __future__ import annotations

import ast
from collections import deque
from collections.abc import Callable

from torchsan.checks.base import Check, Locatable, Reporter, location_of, related
from torchsan.checks.holders import user_frames
from torchsan.findings.formats.text import byte_size, counted
from torchsan.kinds.retained_graph import FEWEST_STEPS, FEWEST_STEPS_OF_BARE_NODES, KIND, Facts
from torchsan.kinds.retained_graph.cures import DETACH, detach_help, restart_help
from torchsan.kinds.retained_graph.retention import BYTES_PER_NODE, Retention, find_retentions
from torchsan.kinds.retained_graph.steps import StepCounter, StepWindow
from torchsan.syntax.code import code_of
from torchsan.syntax.nodes import COMPREHENSIONS, LOOPS, ancestors
from torchsan.syntax.running import node_of
from torchsan.trace import between_windows
from torchsan.trace.context import ModuleCall, outermost_module_call
from torchsan.trace.events import Backward, Call, Step, tensors_in
from torchsan.trace.nodes import next_node_number, node_number, nodes_of
from torchsan.trace.private import grad_fn_of, sequence_number
from torchsan.trace.sites import CallSite, Instruction, frames

_DENSELY_MARKED = 64
"""So many of a step's first nodes are all marked, and of the later ones ever fewer."""
_MOST_SEARCHES = 32
_LONGEST_WAIT = 1024
"""After so many backward passes, none is expected to come for graphs whose weights have since been stepped."""


class _Loops(Check):
    """Marks the graphs of some steps, and keeps what is found to hold them until that can be judged."""

    kind = KIND

    def __init__(self, reporter: Reporter) -> None:
        super().__init__(reporter)
        self._window: StepWindow | None = None
        self._steps = StepCounter()
        self._step_began = sequence_number()
        self._searches_left = _MOST_SEARCHES
        self._knows_a_line = False
        self._waiting: dict[Locatable, Retention] = {}
        self._needed: set[Locatable] = set()
        """The lines that have proved to keep only a few graphs, or to keep them for a later backward."""

    def _mark(self, window: StepWindow, call: Call) -> None:
        """A tensor keeps all that it was computed from, so the first nodes of a step tell the most."""
        for node in filter(None, map(grad_fn_of, tensors_in((call.result, call.target)))):
            window.mark(node)
        self.next_node_wanted = sequence_number() + (sequence_number() - self._step_began) // _DENSELY_MARKED

    def _end_step(self, window: StepWindow, next_node: int) -> None:
        self._step_began = self.next_node_wanted = sequence_number()
        self._dismiss_needed()
        if window.end_step(next_node) and self._searches_left:
            self._searches_left -= 1
            for each in find_retentions(window):
                self._keep_waiting(each)
        if window.is_over:
            self._window = None

    def _keep_waiting(self, retention: Retention) -> None:
        place = _place_of(retention)
        self._knows_a_line |= retention.is_filled_directly
        if place is None or place in self._needed or (retention.store and retention.store.drops_items):
            return
        if self._waiting.get(place, retention).steps <= retention.steps:
            self._waiting[place] = retention

    def _dismiss_needed(self) -> None:
        for place, each in list(self._waiting.items()):
            if self._is_harmless(each):
                self._needed.add(place)
                del self._waiting[place]

    def _is_harmless(self, retention: Retention) -> bool:
        return retention.was_entered or (self._window is not None and retention.is_bounded())

    def _judge(self, is_due: Callable[[Retention], bool]) -> None:
        self._dismiss_needed()
        for place, each in list(self._waiting.items()):
            if is_due(each):
                del self._waiting[place]
                if each.is_filled_directly or not self._knows_a_line:
                    self._report(place, each)

    def flush(self, *, is_final: bool) -> None:
        self._judge(lambda each: is_final or (each.is_spent and each.steps >= FEWEST_STEPS_OF_BARE_NODES))

    def wants_more_steps(self) -> bool:
        return bool(self._waiting) and self._window is not None

    def flush_at_gap(self) -> None:
        """Graphs that still grow in number, or that wait for an optimizer's step, may yet be let go."""
        if self._window is None and not between_windows.optimizers:
            self.flush(is_final=False)

    def _report(self, place: Locatable, retention: Retention) -> None:
        raise NotImplementedError


class TrainingLoops(_Loops):
    """Counts steps by backward passes. It studies a loop's first steps, and later ones ever more seldom."""

    def __init__(self, reporter: Reporter) -> None:
        super().__init__(reporter)
        self._window = StepWindow(next_node_number())
        self._passes = self._next_window_at = 0
        self._loops: set[Instruction] = set()
        self._stepped: set[int] = set()
        self._updates: deque[int] = deque(maxlen=2)
        """The next node's number at each of the last two updates of the weights."""
        self._passes_at_update = 0

    def after_new_nodes(self, call: Call) -> None:
        if self._window is not None:
            self._mark(self._window, call)
        else:
            self.next_node_wanted = 2**63

    def after_step(self, step: Step) -> None:
        if self._passes > self._passes_at_update:  # several optimizers may share an update
            self._passes_at_update = self._passes
            self._updates.append(next_node_number())
        if self._window is not None:
            self._stepped = {*self._stepped, *map(id, step.updated)} if self._waiting else set()

    def after_backward(self, backward: Backward) -> None:
        if not backward.is_outermost or backward.creates_graph:
            return
        self._passes += 1
        site, window = backward.site.instruction, self._window
        is_new_loop = site not in self._loops and len(self._loops) < 256
        if is_new_loop:
            self._loops.add(site)
        if window is not None:
            for root in nodes_of(backward.roots):  # compiled code and other threads make nodes that are not marked
                window.mark(root)
            if self._steps.is_new_step(site):
                self._end_step(window, backward.first_new_node)
            self._next_window_at = 4 * self._passes
        elif is_new_loop or self._passes >= self._next_window_at:
            self._window, self._steps = StepWindow(backward.first_new_node), StepCounter()
            self._step_began = self.next_node_wanted = sequence_number()
        if self._waiting and self._window is None:
            self._judge(self._is_due)

    def _is_due(self, retention: Retention) -> bool:
        if retention.is_released() or (self._passes >= _LONGEST_WAIT and self._is_useless(retention)):
            return True
        return retention.is_spent and (not retention.has_only_nodes or self._updates_during(retention) > 0)

    def _is_harmless(self, retention: Retention) -> bool:
        """The spent losses of micro-batches are harmless too, if they are let go after the update."""
        if retention.has_only_nodes and retention.is_spent and self._updates_during(retention) == 1:
            return retention.is_released() or self._passes == self._passes_at_update
        return super()._is_harmless(retention)

    def _updates_during(self, retention: Retention) -> int:
        return sum(each > retention.first_node for each in self._updates)

    def _is_useless(self, retention: Retention) -> bool:
        """If not, the graphs may be waiting for a backward that the run did not get to."""
        return retention.is_spent or not self._stepped.isdisjoint(retention.leaves)

    def _report(self, place: Locatable, retention: Retention) -> None:
        is_costly = retention.is_chain or not retention.has_only_nodes
        is_long = retention.steps >= (FEWEST_STEPS if is_costly else FEWEST_STEPS_OF_BARE_NODES)
        is_hint = not (is_long and self._is_useless(retention))
        if not self._is_useless(retention) and retention.steps < FEWEST_STEPS_OF_BARE_NODES:
            return  # a short inner loop, such as that of an adversarial attack
        advice = f"{_growth(retention)}; {DETACH}" if is_hint else DETACH
        found = retention.store
        if found and found.is_certain and retention.is_iterate:
            advice = restart_help(advice, found.store)
        elif found and found.is_certain:
            advice = detach_help(advice, found.store, found.argument, retention.parts)
        else:
            advice += ", by `.detach()` where they are stored"
        argument = found.argument if found and found.is_certain else None
        also = related("read", "the tensor is passed in here", _location(argument) if argument else None)
        if found and not retention.is_chain:
            also += related("created", "the tensor that is kept is computed here", _elsewhere(retention.made, place))
        label = f"`{retention.holder}` holds the graphs of {retention.steps} steps, and no backward needs them"
        notes = [_growth(retention) + _contents(retention)]
        self.found(place, label, facts=_facts(retention), also=also, notes=notes, help=[advice], is_hint=is_hint)


class LoopsWithoutBackward(_Loops):
    """Counts steps by the calls of a model, as in validation. It looks only where backward is overdue."""

    def __init__(self, reporter: Reporter) -> None:
        super().__init__(reporter)
        self._running: ModuleCall | None = None
        self._last_backward = sequence_number()
        self._step_sizes: deque[int] = deque(maxlen=3)
        """How many nodes came before each of the last backward passes."""
        self._forward: CallSite | None = None
        self._forwards: dict[Locatable, CallSite | None] = {}
        self._windows_left = 32
        self._growing: set[Instruction] = set()
        """The calls whose graphs have filled a window since the last backward pass. Another would show the same."""

    def after_new_nodes(self, call: Call) -> None:
        if self._running is None or self._running.frame.has_ended:
            self._running = outermost_module_call(frames())
            if self._running is not None:
                self._begin_forward(self._running, call)
        if self._window is not None:
            self._mark(self._window, call)
        else:
            self._rest(sequence_number() - self._last_backward)

    def _begin_forward(self, running: ModuleCall, call: Call) -> None:
        made = (node_number(node) for node in map(grad_fn_of, tensors_in(call.result)) if node is not None)
        first_node = min(made, default=next_node_number())
        is_new_step = self._steps.is_new_step((running.site.instruction, running.module_id))
        if self._window is None:
            if running.site.instruction in self._growing:
                return
            self._window, self._step_began = StepWindow(first_node), sequence_number()
            self._windows_left -= 1
        elif is_new_step:
            self._forward = CallSite(running.site.code, running.site.lasti)
            window = self._window
            self._end_step(window, first_node)
            if window.is_full:
                self._growing.add(running.site.instruction)
            if any(each.is_chain for each in self._waiting.values()) and not _is_a_loop_running():
                # One forward pass can call a layer many times, and links those calls too.
                self._waiting = {place: each for place, each in self._waiting.items() if not each.is_chain}
            self._forwards = {place: self._forwards.get(place, self._forward) for place in self._waiting}

    def _rest(self, nodes_since_backward: int) -> None:
        self.next_node_wanted = sequence_number() + nodes_since_backward // 4 if self._windows_left > 0 else 2**63

    def after_backward(self, backward: Backward) -> None:
        if not backward.is_outermost or backward.creates_graph:
            return
        now = sequence_number()
        self._step_sizes.append(now - self._last_backward)
        self._last_backward = now
        self._growing.clear()
        self.next_node_wanted = now + max(self._step_sizes) + 1 if self._windows_left > 0 else 2**63
        if self._window is not None:
            self._window, self._steps = None, StepCounter()
        if self._waiting:
            self._judge(Retention.is_released)

    def after_step(self, step: Step) -> None:
        """This is training too, if its backward had `create_graph=True`."""
        if self._window is not None and step.updated:
            self._window, self._steps, self._waiting = None, StepCounter(), {}

    def _report(self, place: Locatable, retention: Retention) -> None:
        forward = self._forwards.get(place)
        if retention.steps < FEWEST_STEPS and not (self._step_sizes and _is_in_a_loop(forward)):
            return  # a few calls of a model that is never trained, or of one layer in a single forward pass
        advice = f"{_growth(retention)}, and no backward follows; run the loop under `torch.no_grad()`"
        also = related("forward", "the graphs are made here", forward)
        label = f"`{retention.holder}` holds the graphs of {retention.steps} forward passes"
        self.found(place, label, facts=_facts(retention), also=also, help=[advice], is_hint=True)


def _is_a_loop_running() -> bool:
    return any(_is_in_a_loop(CallSite(frame.f_code, frame.f_lasti)) for frame in user_frames())


def _is_in_a_loop(site: CallSite | None) -> bool:
    node = node_of(site) if site else None
    return node is not None and any(isinstance(each, (*LOOPS, *COMPREHENSIONS)) for each in ancestors(node))


def _place_of(retention: Retention) -> Locatable | None:
    if retention.store is None:
        return retention.made and retention.made.instruction
    return _location(retention.store.store.node)


def _location(node: ast.AST) -> Locatable:
    return code_of(node).location(node)


def _elsewhere(made: CallSite | None, place: Locatable) -> Locatable | None:
    return made if made and location_of(made).line != location_of(place).line else None


def _facts(retention: Retention) -> Facts:
    return Facts(
        holder=retention.holder,
        parts=retention.parts if retention.store and retention.store.is_certain else [],
        steps=retention.steps,
        nodes_per_step=retention.nodes_per_step,
        bytes_per_step=retention.bytes_per_step,
    )


def _growth(retention: Retention) -> str:
    more = " or more" if retention.hides_saves else ""
    return f"`{retention.holder}` gains an estimated {byte_size(retention.bytes_per_step)}{more} each step"


def _contents(retention: Retention) -> str:
    nodes = f": {counted(retention.nodes_per_step, 'autograd node')}, taken as {BYTES_PER_NODE} bytes each"
    if retention.hides_saves:
        return f"{nodes}, and saved tensors whose size this PyTorch does not show"
    return f"{nodes}, and {byte_size(retention.saved_bytes)} of saved tensors" if retention.saved_bytes else nodes


CHECKS = [TrainingLoops, LoopsWithoutBackward]
