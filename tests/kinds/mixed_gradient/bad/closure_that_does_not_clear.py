#: exhaustive
import torch
from torch import nn

model, x = nn.Linear(4, 2), torch.randn(5, 4)
optimizer = torch.optim.LBFGS(model.parameters(), lr=0.1, max_iter=3)


def closure():
    loss = model(x).square().mean()
    #+ optimizer.zero_grad()
    loss.backward()
    return loss


optimizer.zero_grad()
optimizer.step(closure)  # blamed by run
