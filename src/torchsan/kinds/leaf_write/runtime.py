"""Explains PyTorch's refusal to write to a leaf that requires grad."""

from __future__ import annotations

from torch import Tensor

from torchsan.checks.base import related
from torchsan.checks.errors import ErrorCheck, Failure
from torchsan.checks.graphs import leaf_of
from torchsan.kinds.leaf_write import KIND
from torchsan.kinds.leaf_write.cures import CREATED, Circumstances, help_for, label_for
from torchsan.operators import plain_name
from torchsan.syntax.running import node_of
from torchsan.trace import error_texts, nodes
from torchsan.trace.events import Call
from torchsan.trace.private import root_of
from torchsan.trace.storage_records import record_of


class LeafWrite(ErrorCheck):
    """Remembers where each tensor became a leaf, since that is often the line to change, and when."""

    kind = KIND
    after_call_names = frozenset({"requires_grad_"})

    def after_call(self, call: Call) -> None:
        if call.site.is_direct and call.receiver.requires_grad and (record := record_of(call.receiver)) is not None:
            record.listener_state[self] = call.site, nodes.backward_passes

    def explain(self, failure: Failure) -> None:
        leaf = root_of(failure.target) if failure.target is not None else None
        if refusal := error_texts.leaf_write(failure.error):
            self._report(failure, leaf, is_view=refusal.is_view)
        elif error_texts.is_out_with_grad(failure.error) and leaf is not None and leaf.is_leaf and leaf.requires_grad:
            self._report(failure, leaf, is_view=leaf is not failure.target)

    def _report(self, failure: Failure, leaf: Tensor | None, *, is_view: bool) -> None:
        record = record_of(leaf) if leaf is not None else None
        made_at, passes = (record and record.listener_state.get(self)) or (None, nodes.backward_passes)
        call, write = failure.call, node_of(failure.site)
        if call is None or leaf is None:  # as inside TorchScript
            write = None
        has_grad = leaf is not None and leaf.is_leaf and leaf.grad is not None  # PyTorch warns of any other `.grad`
        facts = Circumstances(
            plain_name(call.name) if call else "",
            is_parameter=leaf is not None and type(leaf) is not Tensor,
            is_view=is_view,
            has_graph=call is not None and any(_depends_on_others(each, leaf) for each in call.tensors()),
            is_in_forward=failure.is_in_forward,
            has_seen_backward=nodes.backward_passes > passes or has_grad,
        ).facts(write)
        self.found(
            failure.site,
            label_for(facts),
            also=related("created", CREATED, made_at),
            help=help_for(write if failure.site.is_direct or failure.module else None, facts, failure.module),
            module=failure.module,
            facts=facts,
            error=failure.error,
        )


def _depends_on_others(tensor: Tensor, own: Tensor | None) -> bool:
    """Whether a trainable tensor other than `own` lies behind this one."""
    root = root_of(tensor)  # some views raise when asked for their node
    leaves = [root] if root.grad_fn is None else map(leaf_of, nodes.walk([root.grad_fn]))
    return tensor.requires_grad and any(leaf is not None and leaf is not own for leaf in leaves)


CHECKS = [LeafWrite]
