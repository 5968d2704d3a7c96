"""Remembers where each layer that can work in place was built."""

from __future__ import annotations

import weakref

from torch import nn

from torchsan.checks.base import Check, Reporter, related
from torchsan.findings.finding import Related
from torchsan.operators import layer
from torchsan.trace.events import Call
from torchsan.trace.sites import CallSite


class InPlaceLayers(Check):
    """Finds the line that has set `inplace=True`, for the checks that need it. It reports nothing itself."""

    after_call_names = frozenset({"Module"})

    def __init__(self, reporter: Reporter) -> None:
        super().__init__(reporter)
        self._sites: weakref.WeakKeyDictionary[nn.Module, CallSite] = weakref.WeakKeyDictionary()

    def after_call(self, call: Call) -> None:
        kind = type(call.result)
        row = layer(kind.__name__) if kind.__module__.startswith("torch.nn.") else None
        if row is not None and row.inplace_position is not None:
            self._sites[call.result] = call.site

    def built_at(self, module: str | None, write: CallSite) -> list[Related]:
        """The place of the layer that `Finding.module` describes, if like layers all come from one line.

        So that running a layer costs nothing, it is looked up by its description. Where that fits several lines, those
        in the class that calls it are preferred.
        """
        if module is None or "inplace=True" not in module:
            return []
        sites = [site for each, site in list(self._sites.items()) if module.rpartition(": ")[2] == repr(each)]
        sites = [each for each in sites if _class_of(each) == _class_of(write)] or sites
        if len({each.instruction for each in sites}) != 1 or sites[0].instruction == write.instruction:
            return []
        return related("created", "the layer is built here, with `inplace=True`", sites[0])


def _class_of(site: CallSite) -> tuple[str, str]:
    return site.code.co_filename, site.code.co_qualname.partition(".")[0]
