import torch
from torch import nn


class Memory(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 3)
        self.register_buffer("trace", torch.ones(3))

    def forward(self, x):
        trace = self.trace.to(x.device)
        read = self.layer(trace)
        #> read = self.layer(trace.clone())
        trace += x  # blamed by run and check
        return read + trace


memory = Memory()
(memory(torch.ones(3)) + memory(torch.ones(3))).sum().backward()
#: fix leaves it
