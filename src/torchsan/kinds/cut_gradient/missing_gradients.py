"""Finds the cut behind a `.grad` that a program without an optimizer reads, and finds to be None."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torch import Tensor

from torchsan.checks.base import related
from torchsan.checks.cuts import Leaves, Loss
from torchsan.checks.parameter_histories import Origins
from torchsan.checks.parameter_names import ParameterNames
from torchsan.kinds.cut_gradient.blame import Verdict, is_users, likeliest, quoted
from torchsan.syntax.nodes import parent_of
from torchsan.syntax.purposes import is_in_test
from torchsan.syntax.running import node_of
from torchsan.trace.sites import CallSite


class MissingGradients:
    """Keeps a verdict for each such leaf, until a later backward pass reaches that."""

    def __init__(self, names: ParameterNames, origins: Origins, no_leaves: Leaves) -> None:
        self._names, self._origins = names, origins
        self._reached = no_leaves
        self._verdicts: dict[int, Verdict] = {}
        """By the leaf's bit."""

    def note_loss(self, loss: Loss) -> None:
        self._reached |= loss.leaves

    def note_read(self, leaf: Tensor, site: CallSite, loss: Loss) -> None:
        """The program has asked for this leaf's gradient after the backward pass of that loss, and got None."""
        bit = self._reached.index.known_bit(leaf)
        if not bit or bit in self._verdicts or leaf in self._reached or self._origins.may_be_pretrained(leaf):
            return
        places = likeliest(cut.place for cut in loss.cuts if leaf in cut.leaves and is_users(cut.place))
        if places and not _is_ready_for_none(site):
            names = self._names.places([leaf])
            label = f"the loss depends on {quoted(names)} only through this"
            also = related("needed", "this backward gets only the values", loss.site)
            also += related("read", "so this is None", site)
            self._verdicts[bit] = Verdict("no_gradient", places, names, None, label, also, is_hint=True)

    def verdicts(self) -> Iterator[Verdict]:
        return (verdict for bit, verdict in self._verdicts.items() if not bit & self._reached.bits)


def _is_ready_for_none(site: CallSite) -> bool:
    node = node_of(site)
    return node is None or isinstance(parent_of(node), ast.Compare) or is_in_test(node)
