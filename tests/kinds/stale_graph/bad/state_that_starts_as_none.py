import torch
from torch import nn

net, head = nn.Linear(4, 4), nn.Linear(4, 1)
x = torch.randn(6, 4)
class Memory(nn.Module):
    state = None
    def forward(self, x):
        #+ self.state = None if self.state is None else self.state.detach()
        self.state = torch.tanh(net(x) + (0 if self.state is None else self.state))  # blamed by run
        return self.state
memory = Memory()
for _ in range(3):
    head(memory(x)).mean().backward()
