#: exhaustive
import torch
from torch import nn

body, head = nn.Linear(4, 4), nn.Linear(4, 4)
body_opt, head_opt = torch.optim.SGD(body.parameters(), lr=0.1), torch.optim.SGD(head.parameters(), lr=0.1)
for source, target in torch.randn(4, 2, 5, 4):
    head_opt.zero_grad()
    (-head(body(target)).var()).backward()
    body_opt.zero_grad()
    (head(body(source)) - source).square().mean().backward()
    body_opt.step()
    head_opt.step()
