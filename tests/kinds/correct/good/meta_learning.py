import torch
from torch import nn

model = nn.Linear(2, 1)
optimizer = torch.optim.Adam(model.parameters())
for x in torch.randn(3, 4, 2):
    fast = dict(model.named_parameters())
    for _ in range(2):
        loss = torch.func.functional_call(model, fast, x).square().mean()
        slopes = torch.autograd.grad(loss, list(fast.values()), create_graph=True)
        fast = {name: p - 0.1 * slope for (name, p), slope in zip(fast.items(), slopes, strict=False)}
    drift = sum((fast[name] - p).square().sum() for name, p in model.named_parameters())
    optimizer.zero_grad()
    (torch.func.functional_call(model, fast, x).square().mean() + drift).backward()
    optimizer.step()
