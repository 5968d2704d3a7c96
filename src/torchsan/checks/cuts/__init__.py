"""`Cuts` tells, for the first backward passes of each loop, what the loss reaches and where its graph was cut.

class Mine(Check):
    needs = (Cuts,)

    def before_backward(self, backward):
        if loss := self._cuts.loss:                  # None unless this pass is studied
            for term in loss.terms:
                print(term.site, list(term.leaves))
                for cut in term.cuts:
                    print(cut.place.operation, cut.place.location, list(cut.leaves))
"""

from torchsan.checks.cuts.keeper import Cuts
from torchsan.checks.cuts.leaves import Leaves
from torchsan.checks.cuts.losses import Cut, CutPlace, Loss, Term

__all__ = ["Cut", "CutPlace", "Cuts", "Leaves", "Loss", "Term"]
