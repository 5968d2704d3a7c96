"""leaf-write, view-write and inference-write: PyTorch refused a write."""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

from torch import Tensor

from torchsan.checks import advice
from torchsan.checks.base import Desk, related
from torchsan.checks.elements import described
from torchsan.checks.errors import ErrorCheck, Failure
from torchsan.checks.syntax import node_of, quote
from torchsan.trace import error_texts, torch_frames
from torchsan.trace.events import WRITES, Call, Step, tensors_in
from torchsan.trace.memory import Memory, memory_of
from torchsan.trace.private import root_of, version_of, view_restriction
from torchsan.trace.sites import Site

_SPLITTING = frozenset({"chunk", "split", "split_with_sizes", "unbind", "unsafe_chunk"})


class _Written(NamedTuple):
    site: Site
    numel: int
    version: int


class Refused(ErrorCheck):
    kinds = ("leaf-write", "view-write", "inference-write", "saved-overwritten")
    before = frozenset({WRITES})
    after = _SPLITTING | {"requires_grad_"}

    def __init__(self, desk: Desk) -> None:
        super().__init__(desk)
        self._recent: deque[_Written] = deque(maxlen=512)
        self._steps: deque[tuple[Site, set[int]]] = deque(maxlen=8)
        """The last optimizer steps, with the identities of their weights. Their writes may have gone untraced."""

    def calling(self, call: Call) -> None:
        if call.name != "requires_grad_":
            for target in tensors_in(call.target):
                if not target.is_nested:
                    self._recent.append(_Written(call.site, root_of(target).numel(), version_of(target)))

    def stepped(self, step: Step) -> None:
        self._steps.append((Site(step.site.code, step.site.lasti), set(map(id, step.updated))))

    def called(self, call: Call) -> None:
        """Remember where a tensor became a leaf, or was split: that is often the line to change."""
        tensor = call.receiver
        if call.site.is_direct and tensor.requires_grad and (memory := memory_of(tensor)) is not None:
            memory.tags[self] = call.name, call.site

    def explain(self, failure: Failure) -> None:
        error = failure.error
        target = next(tensors_in(failure.call.target), None) if failure.call else None
        if leaf := error_texts.leaf_write(error):
            self._leaf(failure, target, is_view=leaf.is_view)
        elif error_texts.is_out_with_grad(error) and target is not None and _is_leaf(target):
            self._leaf(failure, target, is_view=False)
        elif view := error_texts.view_write(error):
            self._view(failure, target, view)
        elif error_texts.is_inference_write(error):
            self._inference(failure, target)
        elif mismatch := error_texts.version_mismatch(error):
            self._unhooked(failure, mismatch)

    def _origin(self, tensor: Tensor | None, names: frozenset[str]) -> tuple[str, Site | None]:
        memory: Memory | None = memory_of(tensor) if tensor is not None else None
        name, site = memory.tags.get(self, ("", None)) if memory else ("", None)
        return (name, site) if name in names else ("", None)

    def _leaf(self, failure: Failure, target: Tensor | None, *, is_view: bool) -> None:
        _, site = self._origin(target, frozenset({"requires_grad_"}))
        is_parameter = target is not None and site is None and type(root_of(target)) is not Tensor
        what = "a parameter" if is_parameter else "a leaf that requires grad"
        unrecorded = "to change its values, as in initialisation or a step, write under `with torch.no_grad():`"
        rewritten = advice.out_of_place(failure.site, failure.module) or advice.copy_first(failure.site)
        if ".grad" in _source_of(failure.site):
            helps = [unrecorded]
        elif is_parameter and not failure.module:
            helps = [unrecorded, "to compute with it, write to a `.clone()` of it, under another name"]
        else:
            helps = [f"to compute with it, {rewritten}", unrecorded]
        self.found(
            "leaf-write",
            failure.site,
            f"this writes to {'a view of ' * is_view}{what} while autograd is recording",
            f"writes to {described(target)}" if target is not None else "",
            also=related("created", "it became a leaf that requires grad here", site),
            help=helps,
            module=failure.module,
            facts={"is_parameter": is_parameter, "is_view": is_view},
            error=failure.error,
        )

    def _view(self, failure: Failure, target: Tensor | None, write: error_texts.ViewWrite) -> None:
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
        name, split_at = self._origin(involved, _SPLITTING)
        helps = [advice.out_of_place(site, module) or advice.copy_first(site)]
        if write.origin == "split":
            what = f"an output of `{name}`" if name else "an output of split, chunk or unbind"
            if split_at and name == "unbind" and "unbind" not in _source_of(split_at):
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
            "view-write",
            site,
            f"this writes to {'the base of ' * write.is_base_written}{what}",
            "autograd cannot follow this write",
            also=also,
            help=advice.alternatives(*helps),
            module=module,
            facts={"reason": write.origin},
            error=failure.error,
        )

    def _inference(self, failure: Failure, target: Tensor | None) -> None:
        self.found(
            "inference-write",
            failure.site,
            "this writes to a tensor from inference mode, outside that mode",
            f"{described(target)} was made under torch.inference_mode()" if target is not None else "",
            help=advice.alternatives(
                advice.out_of_place(failure.site, failure.module)
                or (advice.copy_first(failure.site) if failure.site.is_direct else None),
                "make the tensor under `torch.no_grad()`, whose results stay writable",
            ),
            module=failure.module,
            error=failure.error,
        )

    def _unhooked(self, failure: Failure, mismatch: error_texts.VersionMismatch) -> None:
        """The save was made where our hooks are not: inside torch.func, or before the watch. Go by the message."""
        versions = range(mismatch.saved, mismatch.current)
        writes = [each for each in self._recent if each.numel == mismatch.numel and each.version in versions]
        if writes:
            site = writes[-1].site
            self.found(
                "saved-overwritten",
                site,
                "this write changes a tensor that backward still needs",
                "the last write to a tensor of that size and version",
                also=related("needed", "needed here", failure.site),
                notes=["the save was not seen: it was made inside a torch.func transform, or before the watch began"],
                help=[advice.out_of_place(site) or advice.copy_first(site)],
                error=failure.error,
            )


def _is_leaf(tensor: Tensor) -> bool:
    root = root_of(tensor)
    return root.is_leaf and root.requires_grad


def _source_of(site: Site) -> str:
    node = node_of(site)
    return quote(site.code, node) if node else ""
