import torch
from torch import nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner, self.head = nn.Linear(2, 2), nn.Linear(2, 1)

    def forward(self, x):
        out = self.inner(x)
        out += x
        return self.head(out)


def features_of(block, x):
    seen = []
    handle = block.inner.register_forward_hook(lambda module, arguments, out: seen.append(out))  # blamed by run
    #> handle = block.inner.register_forward_hook(lambda module, arguments, out: seen.append(out.clone()))
    block(x)
    handle.remove()
    return seen


print(nn.MSELoss()(features_of(Block(), torch.ones(3, 2))[0], torch.zeros(3, 2)))
