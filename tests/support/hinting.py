"""A check that hints at every `flip`, and reports one along dimension 1. `install` adds it to every later session."""

from dataclasses import replace

from torchsan.checks import session
from torchsan.checks.base import Check
from torchsan.findings.registry import KINDS


class Flips(Check):
    kind = replace(KINDS["lost-write"], headline="this flips")
    after_call_names = frozenset({"flip"})
    described = 0

    def after_call(self, call):
        is_hint = call.args[1] != 1
        if not self.counts_repeat(call.site, is_hint=is_hint):
            Flips.described += 1
            self.found(call.site, help=["say so", "or else"], is_hint=is_hint)

    def call_failed(self, call, error):
        if call.name == "flip":
            self.found(call.site, error=error, is_hint=True)


def install():
    session.CHECKS.append(Flips)
