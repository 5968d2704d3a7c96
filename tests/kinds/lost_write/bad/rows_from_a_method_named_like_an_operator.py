import torch


class Ring:
    def __init__(self):
        self.slots, self.at = torch.arange(1.0, 5.0), 0

    def select(self):
        self.at += 1
        return torch.tensor([self.at])

    def negate_next(self):
        self.slots[self.select()].neg_()  # blamed by run and check
        #> self.slots[self.select()] *= -1


ring = Ring()
ring.negate_next()
print(ring.slots)
