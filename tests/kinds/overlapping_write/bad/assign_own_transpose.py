import torch
from torch import nn
from torch.nn import functional as F


class PairPayoff(nn.Module):
    def __init__(self, dim, actions):
        super().__init__()
        self.actions = actions
        self.net = nn.Linear(2 * dim, actions * actions)

    def forward(self, left, right):
        both = torch.stack([torch.cat([left, right], 1), torch.cat([right, left], 1)])
        tables = self.net(both).view(2, -1, self.actions, self.actions)
        tables *= 0.5
        tables[1] = tables[1].transpose(1, 2)  # blamed by run and check
        #> tables[1] = tables[1].transpose(1, 2).clone()
        return tables.sum(0)


payoff = PairPayoff(4, 3)
agents = torch.randn(2, 5, 4)
wanted = torch.randn(5, 3, 3)
F.mse_loss(payoff(agents[0], agents[1]), wanted).backward()
print([p.grad.norm().item() for p in payoff.parameters()])
