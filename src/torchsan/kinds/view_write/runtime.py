"""Explains PyTorch's refusal to write to a view whose history it cannot rewrite."""

from __future__ import annotations

from collections import deque

from torch import Tensor, nn

from torchsan.checks.base import Reporter, related
from torchsan.checks.errors import ErrorCheck, Failure
from torchsan.checks.recent_writes import RecentWrites
from torchsan.kinds.view_write import KIND, Facts
from torchsan.kinds.view_write.cures import CREATED, LABELS, help_for
from torchsan.operators import Result, out_of_place_names
from torchsan.syntax.running import node_of
from torchsan.trace import error_texts, situations, torch_frames
from torchsan.trace.events import Call, Step
from torchsan.trace.listeners import Interest
from torchsan.trace.private import root_of, version_of, view_restriction
from torchsan.trace.sites import CallSite
from torchsan.trace.storage_records import record_of


class ViewWrite(ErrorCheck):
    """Remembers where each tensor was split, and the last steps: PyTorch objects to some writes only at a later use."""

    kind = KIND
    needs = (RecentWrites,)
    after_call_names = out_of_place_names(lambda row: row.result is Result.VIEW and row.returns_tuple)

    def __init__(self, reporter: Reporter, recent: RecentWrites) -> None:
        super().__init__(reporter)
        self._recent = recent.writes
        self._steps: deque[tuple[CallSite, set[int]]] = deque(maxlen=8)
        """The last optimizer steps, with the identities of their weights. Their writes may have gone untraced."""

    def after_step(self, step: Step) -> None:
        self._steps.append((CallSite(step.site.code, step.site.lasti), set(map(id, step.updated))))

    def interest_in(self, name: str, site: CallSite) -> Interest | None:
        return Interest(0, situations.REQUIRES_GRAD) if site.is_direct else None

    def after_call(self, call: Call) -> None:
        tensor = call.receiver
        if tensor.requires_grad and (record := record_of(tensor)) is not None:
            record.listener_state[self] = call.site, _is_even(call)

    def explain(self, failure: Failure) -> None:
        if (refusal := error_texts.view_write(failure.error)) is None:
            return
        operands = failure.call.tensors() if failure.call else ()
        view = next((each for each in operands if view_restriction(each) != "DEFAULT"), failure.target)
        record = record_of(view) if view is not None and refusal.origin == "split" else None
        split_at, is_even = (record and record.listener_state.get(self)) or (None, False)
        site, module, also = failure.site, failure.module, related("created", CREATED["split"], split_at)
        if refusal.is_base_written and view is not None and (written_at := self._last_write_to(view)):
            also = related("read", "the view is used afterwards, here", site) + also
            site, module = written_at, None
        is_of_parameter = view is not None and isinstance(root_of(view), nn.Parameter)
        facts = Facts(
            reason=refusal.origin,
            is_base_written=refusal.is_base_written,
            is_evenly_split=is_even,
            is_weight_update=is_of_parameter and not failure.is_in_forward and not refusal.is_base_written,
        )
        self.found(
            site,
            LABELS[refusal.origin],
            also=also,
            help=help_for(node_of(site), node_of(split_at) if split_at else None, facts, module),
            module=module,
            facts=facts,
            error=failure.error,
        )

    def _last_write_to(self, view: Tensor) -> CallSite | None:
        base = root_of(view)
        steps = [site for site, weights in self._steps if id(base) in weights]
        writes = [
            each.site for each in self._recent if (each.numel, each.version + 1) == (base.numel(), version_of(view))
        ]
        sites = steps + [each for each in writes if not torch_frames.is_in_optimizer(each)]
        return sites[-1] if sites else None


def _is_even(call: Call) -> bool:
    size, pieces = call.argument(1, ""), call.result
    if not isinstance(size, int) or not pieces or pieces[0].is_nested:
        return False
    return pieces[0].shape == pieces[-1].shape and (call.name != "chunk" or len(pieces) == size)


CHECKS = [ViewWrite]
