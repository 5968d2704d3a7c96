#: exhaustive
import torch
from torch import nn

model = nn.Linear(4, 2)
optimizers = {p: torch.optim.Adam([p]) for p in model.parameters()}


def step(parameter):
    optimizers[parameter].step()
    optimizers[parameter].zero_grad(set_to_none=False)


for p in model.parameters():
    p.register_post_accumulate_grad_hook(step)
for x in torch.randn(6, 5, 4):
    model(x).square().mean().backward()
