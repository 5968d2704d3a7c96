"""saved-overwritten within one compiled graph, which the compiler refuses before any of it runs."""

from __future__ import annotations

from torchsan.checks.errors import ErrorCheck, Failure
from torchsan.checks.overwritten import COMPILED
from torchsan.trace import error_texts
from torchsan.trace.sites import Site


class CompiledOverwrite(ErrorCheck):
    kinds = ("saved-overwritten",)

    def explain(self, failure: Failure) -> None:
        if error_texts.is_from_compiler(failure.error) and error_texts.is_saved_overwritten(failure.error):
            self.found(
                "saved-overwritten",
                Site(failure.site.code, failure.site.lasti),
                "this compiled code changes a tensor that backward still needs",
                "the save and the write are both in here",
                notes=[COMPILED, "protect() cannot reach inside one compiled graph"],
                error=failure.error,
            )
