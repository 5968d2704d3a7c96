import torch
from torch import nn


class Block(nn.Module):
    def forward(self, x):
        x += x.sin()  # blamed by run and check
        return x


def encode(blocks, x):
    states = ()
    for block in blocks:
        states += (x,)
        #> states += (x.clone(),)
        x = block(x)
    return x, states


last, states = encode([Block(), Block()], torch.rand(2))
print(last.tolist(), [each.tolist() for each in states])
