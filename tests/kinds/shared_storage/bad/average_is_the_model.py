import torch
from torch import nn


class Average:
    def __init__(self, model):
        self.model = model
        self.average = model  # blamed by run
        #> self.average = __import__("copy").deepcopy(model)

    @torch.no_grad()
    def update(self):
        torch._foreach_mul_(list(self.average.parameters()), 0.9)
        torch._foreach_add_(list(self.average.parameters()), list(self.model.parameters()), alpha=0.1)


average = Average(nn.Linear(2, 1))
average.update()
print(average.model.weight)
