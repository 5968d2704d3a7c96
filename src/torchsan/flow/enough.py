"""Decides when `torchsan flow` has seen enough of a program."""

from dataclasses import dataclass

from torchsan.flow.log import FlowLog

FEWEST_CALLS, MOST_CALLS = 12, 200
STEPS_OF_EACH_OPTIMIZER = 3


@dataclass(frozen=True, slots=True)
class Enough:
    """Either so many backward calls, or else as many as it takes for each optimizer to make a few steps.

    A loop that accumulates gradients, or updates its actor only now and then, is thus watched for longer.
    """

    calls: int | None = None

    def is_reached(self, log: FlowLog) -> bool:
        calls = log.calls
        if self.calls is not None:
            return calls >= self.calls
        has_stepped = all(each.steps >= STEPS_OF_EACH_OPTIMIZER for each in log.optimizers)
        return calls >= MOST_CALLS or (calls >= FEWEST_CALLS and has_stepped)
