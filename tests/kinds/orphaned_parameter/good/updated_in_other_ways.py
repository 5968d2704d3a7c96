#: exhaustive
import copy

import torch
from torch import nn

body, by_hand, by_data, by_hook, measured, later = (nn.Linear(4, 4, bias=False) for _ in range(6))
target, seen = copy.deepcopy(body), []
by_hook.weight.register_hook(seen.append)
model = nn.Sequential(body, by_hand, by_data, by_hook, measured, target, later)
optimizer = torch.optim.SGD(body.parameters(), lr=0.1)
for step, x in enumerate(torch.randn(12, 5, 4)):
    model.zero_grad()
    model(x).square().mean().backward()
    optimizer.step()
    by_data.weight.data = by_data.weight.data * 0.9
    seen.append(measured.weight.grad.norm())
    with torch.no_grad():
        by_hand.weight -= 0.1 * by_hand.weight.grad
        if step % 10 == 9:
            target.weight.lerp_(body.weight, 0.5)
    if step == 10:
        optimizer.add_param_group({"params": later.parameters()})
