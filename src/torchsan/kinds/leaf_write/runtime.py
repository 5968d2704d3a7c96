"""Explains PyTorch's refusal to write to a leaf that requires grad."""

from __future__ import annotations

from torch import Tensor

from torchsan.checks.base import related
from torchsan.checks.elements import described
from torchsan.checks.errors import ErrorCheck, Failure
from torchsan.checks.write_help import copy_first_help, out_of_place_help
from torchsan.kinds.leaf_write import KIND
from torchsan.syntax.help import quote
from torchsan.syntax.running import node_of
from torchsan.trace import error_texts
from torchsan.trace.events import Call
from torchsan.trace.private import root_of
from torchsan.trace.storage_records import record_of


class LeafWrite(ErrorCheck):
    """Remembers where each tensor became a leaf, since that is often the line to change."""

    kind = KIND
    after_call_names = frozenset({"requires_grad_"})

    def after_call(self, call: Call) -> None:
        if call.site.is_direct and call.receiver.requires_grad and (record := record_of(call.receiver)) is not None:
            record.listener_state[self] = call.site

    def explain(self, failure: Failure) -> None:
        target = failure.target
        if leaf := error_texts.leaf_write(failure.error):
            self._report(failure, target, is_view=leaf.is_view)
        elif error_texts.is_out_with_grad(failure.error) and target is not None and _is_leaf(target):
            self._report(failure, target, is_view=False)

    def _report(self, failure: Failure, target: Tensor | None, *, is_view: bool) -> None:
        record = record_of(target) if target is not None else None
        site = record.listener_state.get(self) if record else None
        is_parameter = target is not None and site is None and type(root_of(target)) is not Tensor
        what = "a parameter" if is_parameter else "a leaf that requires grad"
        unrecorded = "to change its values, as in initialisation or a step, write under `with torch.no_grad():`"
        rewritten = out_of_place_help(failure.site, failure.module) or copy_first_help(failure.site)
        if ".grad" in quote(node_of(failure.site)):
            helps = [unrecorded]
        elif is_parameter and not failure.module:
            helps = [unrecorded, "to compute with it, write to a `.clone()` of it, under another name"]
        else:
            helps = [f"to compute with it, {rewritten}", unrecorded]
        self.found(
            failure.site,
            f"writes to {described(target)}" if target is not None else "",
            message=f"this writes to {'a view of ' * is_view}{what} while autograd is recording",
            also=related("created", "it became a leaf that requires grad here", site),
            help=helps,
            module=failure.module,
            facts={"is_parameter": is_parameter, "is_view": is_view},
            error=failure.error,
        )


def _is_leaf(tensor: Tensor) -> bool:
    root = root_of(tensor)
    return root.is_leaf and root.requires_grad


CHECKS = [LeafWrite]
