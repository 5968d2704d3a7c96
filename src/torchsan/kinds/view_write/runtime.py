"""Explains PyTorch's refusal to write to a view whose history it cannot rewrite."""

from __future__ import annotations

from collections import deque

from torch import Tensor

from torchsan.checks.base import Reporter, related
from torchsan.checks.errors import ErrorCheck, Failure
from torchsan.checks.recent_writes import RecentWrites
from torchsan.checks.write_help import copy_first_help, out_of_place_help
from torchsan.kinds.view_write import KIND
from torchsan.syntax.help import alternatives, quote
from torchsan.syntax.running import node_of
from torchsan.trace import error_texts, torch_frames
from torchsan.trace.events import Call, Step
from torchsan.trace.private import root_of, version_of, view_restriction
from torchsan.trace.sites import CallSite
from torchsan.trace.storage_records import record_of

_SPLITTING = frozenset({"chunk", "split", "split_with_sizes", "unbind", "unsafe_chunk"})


class ViewWrite(ErrorCheck):
    """Remembers where each tensor was split, and the last steps: PyTorch objects to some writes only at a later use."""

    kind = KIND
    needs = (RecentWrites,)
    after_call_names = _SPLITTING

    def __init__(self, reporter: Reporter, recent: RecentWrites) -> None:
        super().__init__(reporter)
        self._recent = recent.writes
        self._steps: deque[tuple[CallSite, set[int]]] = deque(maxlen=8)
        """The last optimizer steps, with the identities of their weights. Their writes may have gone untraced."""

    def after_step(self, step: Step) -> None:
        self._steps.append((CallSite(step.site.code, step.site.lasti), set(map(id, step.updated))))

    def after_call(self, call: Call) -> None:
        tensor = call.receiver
        if call.site.is_direct and tensor.requires_grad and (record := record_of(tensor)) is not None:
            record.listener_state[self] = call.name, call.site

    def explain(self, failure: Failure) -> None:
        if view := error_texts.view_write(failure.error):
            self._report(failure, failure.target, view)

    def _report(self, failure: Failure, target: Tensor | None, write: error_texts.ViewWrite) -> None:
        site, module = failure.site, failure.module
        also = []
        operands = failure.call.tensors() if failure.call else ()
        involved = next((each for each in operands if view_restriction(each) != "DEFAULT"), target)
        if write.is_base_written and involved is not None:  # PyTorch objects only at the view's next use
            size, version = root_of(involved).numel(), version_of(involved)
            sites = [site for site, weights in self._steps if id(root_of(involved)) in weights]
            writes = [each.site for each in self._recent if (each.numel, each.version) == (size, version - 1)]
            sites += [each for each in writes if not torch_frames.is_in_optimizer(each)]
            if sites:
                also, site, module = related("read", "the view is used afterwards, here", site), sites[-1], None
        record = record_of(involved) if involved is not None else None
        name, split_at = record.listener_state.get(self, ("", None)) if record else ("", None)
        helps = [out_of_place_help(site, module) or copy_first_help(site)]
        if write.origin == "split":
            what = f"an output of `{name}`" if name else "an output of split, chunk or unbind"
            if split_at and name == "unbind" and "unbind" not in quote(node_of(split_at)):
                what, helps = "an item of a loop over a tensor", []  # a new tensor would not reach the whole
            also += related("created", "these views were made here, all at once", split_at)
            helps.append("take each part by indexing or `narrow`, whose views may be written")
        elif write.origin == "no_grad":
            what = "a view that was made under no_grad"
            helps = ["make the view and the write both inside the no_grad block, or both outside it"]
        elif write.origin == "hook":
            what = "the input or output of a module with a backward hook"
            helps.append("or hook the tensor instead of the module, with `output.register_hook`")
        else:
            what = "a view that a custom Function returned"
            helps.append("or let the Function return a `.clone()`")
        self.found(
            site,
            "autograd cannot follow this write",
            message=f"this writes to {'the base of ' * write.is_base_written}{what}",
            also=also,
            help=alternatives(*helps),
            module=module,
            facts={"reason": write.origin},
            error=failure.error,
        )


CHECKS = [ViewWrite]
