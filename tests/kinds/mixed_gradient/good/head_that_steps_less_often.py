#: exhaustive
import torch
from torch import nn

body, head = nn.Linear(4, 4), nn.Linear(4, 2)
body_opt, head_opt = torch.optim.SGD(body.parameters(), lr=0.1), torch.optim.SGD(head.parameters(), lr=0.1)
for number, x in enumerate(torch.randn(12, 5, 4), 1):
    with torch.no_grad():
        target = head(body(x.flip(0)))
    (head(body(x)) - target).square().mean().backward()
    body_opt.step()
    body_opt.zero_grad()
    if number % 3 == 0:
        head_opt.step()
        head_opt.zero_grad()
