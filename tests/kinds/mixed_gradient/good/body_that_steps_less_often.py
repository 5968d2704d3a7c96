#: exhaustive
import torch
from torch import nn

body, head = nn.Linear(4, 4), nn.Linear(4, 2)
body_opt, head_opt = torch.optim.SGD(body.parameters(), lr=0.1), torch.optim.SGD(head.parameters(), lr=0.1)
for number, batches in enumerate(torch.randn(8, 2, 5, 4), 1):
    for x in batches:
        head(body(x)).square().mean().backward()
    head_opt.step()
    head_opt.zero_grad()
    if number % 3 == 0:
        body_opt.step()
        body_opt.zero_grad()
