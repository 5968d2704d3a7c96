"""Only the author knows the values that were meant."""

from torchsan.fix.plan import Choice, FixContext


def propose(context: FixContext) -> list[Choice]:
    return [Choice("which values the tensor should start with")]
