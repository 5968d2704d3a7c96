import torch
from torch import nn


class Restoring(torch.optim.Optimizer):
    counter = torch.zeros(())

    @torch.no_grad()
    def step(self):
        self.counter += 1
        for p in self.param_groups[0]["params"]:
            state = self.state[p]
            state["step"], state["flat"], state["last_grad"] = self.counter, p.view(-1), p.grad
            state["master"] = p if p.dtype is torch.float32 else p.float()
            moved = p - 0.1 * p.grad
            state["moved"] = moved
            p.data = moved


def train(model, optimizer):
    for _ in range(3):
        optimizer.zero_grad()
        model(torch.ones(2)).sum().backward()
        optimizer.step()


model, resumed = nn.Linear(2, 2), nn.Linear(2, 2)
train(model, Restoring(model.parameters(), {}))

first, again, second = (torch.optim.SGD(each.parameters(), lr=0.1, momentum=0.9) for each in (model, model, resumed))
train(model, first)
again.load_state_dict(first.state_dict())
train(model, again)
train(model, first)
second.load_state_dict(first.state_dict())
train(resumed, second)
