"""Notes the circumstances of a refused write, which tell a weight update from a part of the forward pass."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from torch import Tensor

from torchsan.checks.graphs import leaf_of
from torchsan.fix.trial.probes import innermost_module
from torchsan.fix.trial.record import Line
from torchsan.fix.trial.recorder import Probe
from torchsan.operators import plain_name
from torchsan.trace.events import ANY_WRITING_CALL, Call, tensors_in
from torchsan.trace.nodes import walk
from torchsan.trace.private import root_of


class Refusal(NamedTuple):
    """A write that PyTorch refused."""

    operation: str
    has_graph: bool
    """Whether the values to be written depend on a trainable tensor other than the target."""
    in_module: bool
    after_backward: bool


@dataclass
class Refusals:
    """The last write that PyTorch refused on each line."""

    by_line: dict[Line, Refusal] = field(default_factory=dict)


class RefusalProbe(Probe):
    """Fills in the `Refusals` of a run."""

    before_call_names = frozenset({ANY_WRITING_CALL})
    after_call_names = frozenset()

    def call_failed(self, call: Call, error: Exception) -> None:
        if (target := next(tensors_in(call.target), None)) is None:
            return
        has_graph = any(_depends_on_others(each, root_of(target)) for each in call.tensors() if each is not target)
        refusal = Refusal(plain_name(call.name), has_graph, innermost_module() is not None, bool(self.run.passes))
        self.run.evidence(Refusals).by_line[self.line_of(call.site)] = refusal


def _depends_on_others(tensor: Tensor, own: Tensor) -> bool:
    """Whether a trainable tensor other than `own` lies behind this one."""
    root = root_of(tensor)  # some views raise when asked for their node
    leaves = [root] if root.grad_fn is None else map(leaf_of, walk([root.grad_fn]))
    return tensor.requires_grad and any(leaf is not None and leaf is not own for leaf in leaves)


PROBES = [RefusalProbe]
