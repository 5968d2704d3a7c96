import torch
import torch.nn as nn
import torch.nn.functional as F

model = nn.Sequential(nn.Linear(2, 6), nn.Tanh(), nn.Linear(6, 1))
x = torch.randn(20, 2)
y = x.prod(1, keepdim=True)


def closure():
    model.zero_grad()
    loss = F.mse_loss(model(x), y)
    loss.backward()
    return loss


optimisers = [
    torch.optim.AdamW(model.parameters(), lr=0.05, foreach=True),
    torch.optim.Adam(model.parameters(), lr=0.05, fused=True),
    torch.optim.LBFGS(model.parameters(), max_iter=4, line_search_fn="strong_wolfe"),
]
moved = []
for opt in optimisers:
    before = nn.utils.parameters_to_vector(model.parameters()).detach()
    for _ in range(3):
        opt.step(closure)
    moved.append((nn.utils.parameters_to_vector(model.parameters()) - before).norm().item())
print([*moved, closure().item()])
