#: exhaustive
import torch
from torch import nn

model, batches = nn.Linear(4, 2), torch.randn(3, 5, 4)
optimizer = torch.optim.LBFGS(model.parameters(), max_iter=3, line_search_fn="strong_wolfe")


def closure():
    optimizer.zero_grad(set_to_none=False)
    losses = [model(x).square().mean() for x in batches]
    for loss in losses:
        loss.backward()
    return sum(losses).detach()


for _ in range(3):
    optimizer.step(closure)
