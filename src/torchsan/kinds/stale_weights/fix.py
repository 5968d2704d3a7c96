"""The cures are different algorithms, so the author must choose."""

from torchsan.fix.plan import Choice, FixContext

STEP_ORDER = Choice("in which order the steps and backward passes should come")


def propose(context: FixContext) -> list[Choice]:
    return [STEP_ORDER]
