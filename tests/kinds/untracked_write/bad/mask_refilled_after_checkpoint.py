import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 3)
        self.register_buffer("padding", torch.zeros(3))

    def forward(self, x):
        return (self.linear(x) + self.padding).softmax(-1)


block, loss = Block(), 0
for length in (3, 2):
    block.padding[length:] = -1e9  # blamed by run
    loss = loss + checkpoint(block, torch.ones(3), use_reentrant=False)[0]
    #> loss = loss + block(torch.ones(3))[0]
loss.backward()
#: fix leaves it
