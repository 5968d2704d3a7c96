"""Decides when values are followed, and describes the loss of each backward pass that was."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator

from torch import Tensor

from torchsan.checks.base import Check, Reporter
from torchsan.checks.cuts.follower import Follower
from torchsan.checks.cuts.leaves import Leaves
from torchsan.checks.cuts.losses import Cut, CutPlace, Loss, Term
from torchsan.checks.cuts.marks import UNMARKED, Summand
from torchsan.trace import events
from torchsan.trace.events import Backward, Call
from torchsan.trace.introspection import in_func_transform
from torchsan.trace.listeners import Listener
from torchsan.trace.nodes import nodes_of
from torchsan.trace.private import sequence_number
from torchsan.trace.sites import CallSite, user_stack

PASSES = 5
"""How many passes of each backward call are studied. The first is lost if nothing announced its loop."""
LONGEST_GAP = 8
"""How many other passes may come between two of one call, as a critic's do between those of a generator."""
MOST_CALLS = 30_000
"""How many calls are followed while no backward pass comes."""
LONGEST_REPETITION = 128
"""Before a loop's first pass, so many calls in a row are followed that come from no new site and meet no new leaf."""
_WITH_A_GRAPH = 16
"""So many times as many are followed while they build a graph, for which a backward pass will probably come."""
_MOST_LOOPS = 256


class Cuts(Check):
    """Keeps the `Loss` of the latest backward pass, for the checks that need it. It reports nothing itself.

    It follows every call from the start, from each new optimizer, and from the first pass of each new backward call.
    It stops once each backward call has had its `PASSES`, and then costs one look at the stack for each pass. A loop
    that no backward has followed yet may never have one, so that is left out from where it only repeats itself.
    """

    after_call_names = frozenset({"Optimizer.add_param_group"})

    def __init__(self, reporter: Reporter) -> None:
        super().__init__(reporter)
        self.loss: Loss | None = None
        """That of the latest outermost pass, from its `before_backward` on. None if its calls were not followed."""
        self.partial_loss: Loss | None = None
        """The same, also if repetitions were left out. It may lack cuts."""
        self.studies_everything = False
        """Set this to have it never stop, and clear it again when you have seen enough."""
        self._follower = Follower()
        self._calls = _EveryCall(self, self._follower)
        self._passes: Counter[Hashable] = Counter()
        self._optimizers: Counter[Hashable] = Counter()
        self._awaited: dict[Hashable, int] = {}
        """The loops that have passes left, and for how many more passes of others each is waited for."""
        self._is_complete = self._has_gaps = False
        self.no_leaves = Leaves(self._follower.index)

    @property
    def is_studying(self) -> bool:
        """Whether calls are being followed now."""
        return self._calls.is_subscribed

    def is_shared(self, place: CutPlace) -> bool:
        """Whether the same call has also cut a graph for another caller."""
        return any(each.stack != place.stack for each in self._follower.places_at(place.site))

    def start(self) -> None:
        super().start()
        self._resume()

    def stop(self) -> None:
        self.pause()
        super().stop()

    def pause(self) -> None:
        self._calls.unsubscribe()
        self._follower.forget()
        self._is_complete = False

    def skip_repetitions(self, *, have_gradients: bool) -> None:
        """A loop that only prepares data leaves no gap in what is known of the loss."""
        if not self._awaited and not self.studies_everything:
            self._calls.unsubscribe()
            self._has_gaps |= have_gradients

    def on_new_site(self, site: CallSite) -> None:
        self._calls.repetitions = 0
        if self._is_complete:
            self._calls.subscribe()

    def _resume(self) -> None:
        self._calls.subscribe()
        self._calls.left, self._calls.repetitions, self._is_complete, self._has_gaps = MOST_CALLS, 0, True, False

    def after_call(self, call: Call) -> None:
        """A new optimizer. A line that makes one for each task or batch counts only the first few times."""
        made_at = tuple(user_stack())
        if self._optimizers[made_at] < PASSES and len(self._optimizers) < _MOST_LOOPS:
            self._optimizers[made_at] += 1
            self._passes.clear()
            self._resume()

    def before_backward(self, backward: Backward) -> None:
        if not backward.is_outermost:
            return
        loop = backward.site.library, *backward.stack_key
        self.partial_loss = self._describe(backward, loop) if self._is_complete and not in_func_transform() else None
        self.loss = None if self._has_gaps else self.partial_loss
        if self._awaited:
            self._awaited = {each: left - 1 for each, left in self._awaited.items() if left and each != loop}
        if self._passes[loop] < PASSES and (loop in self._passes or len(self._passes) < _MOST_LOOPS):
            self._passes[loop] += 1
            if self._passes[loop] < PASSES:
                self._awaited[loop] = LONGEST_GAP
        if self._awaited or self.studies_everything:
            self._resume()
            self._follower.numbers.begin_pass()
        elif self._is_complete:
            self.pause()

    def _describe(self, backward: Backward, loop: Hashable) -> Loss:
        self._follower.note_backward(nodes_of(backward.roots))
        terms = []
        for at, summand in enumerate(self._summands(backward)):
            site, leaves, mark, number, stack = summand
            if number is not None:
                mark = self._follower.numbers.mark_of_summand((loop, at), number)
            cuts = (Cut(place, self._leaves(bits), place not in mark.acting) for place, bits in mark.cuts.items())
            for place in mark.cuts:
                place.loops.add(loop)
            if leaves or mark.cuts:
                terms.append(Term(site, self._leaves(leaves), tuple(cuts), stack))
        terms = terms or [Term(backward.site, self.no_leaves, ())]
        return Loss(backward.site, loop, tuple(terms), tuple(user_stack()))

    def _summands(self, backward: Backward) -> Iterator[Summand]:
        for root in backward.roots:
            if isinstance(root, Tensor):
                yield from self._follower.terms_of(root, backward.site)
            else:
                yield Summand(backward.site, self._follower.index.behind_node(root.node), UNMARKED)

    def _leaves(self, bits: int) -> Leaves:
        return Leaves(self._follower.index, bits)


class _EveryCall(Listener):
    """Shows each call to the follower. It is subscribed only while a loop is studied."""

    before_call_names = frozenset({"detach_"})

    def __init__(self, keeper: Cuts, follower: Follower) -> None:
        self._keeper, self._follower = keeper, follower
        self.is_subscribed = False
        self.left = self.repetitions = self._leaves = self._first_node = 0
        self._have_gradients = False

    def subscribe(self) -> None:
        if not self.is_subscribed:
            self.is_subscribed = True
            super().subscribe()

    def unsubscribe(self) -> None:
        if self.is_subscribed:
            self.is_subscribed = False
            super().unsubscribe()

    def before_call(self, call: Call) -> None:
        self._follower.detach_in_place(call)

    def after_any_call(self, call: Call) -> None:
        if events.backwards or in_func_transform():
            return
        self.left -= 1
        if not self.repetitions:
            self._have_gradients, self._first_node = False, sequence_number()
        if self.left >= 0 or self._keeper.studies_everything:
            self._have_gradients |= self._follower.follow(call)
        else:
            self._keeper.pause()
        leaves = len(self._follower.index)
        self.repetitions, self._leaves = self.repetitions + 1 if leaves == self._leaves else 0, leaves
        if self.repetitions > LONGEST_REPETITION * (1 if sequence_number() == self._first_node else _WITH_A_GRAPH):
            self.repetitions = 0
            self._keeper.skip_repetitions(have_gradients=self._have_gradients)

    def on_fault(self, error: Exception) -> None:
        self._keeper.on_fault(error)
