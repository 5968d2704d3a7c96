import torch
from torch import nn

net = nn.Linear(2, 1)
for _ in range(3):
    out = net(torch.ones(2, 2))
    fit, penalty = out.pow(2).mean(), out.abs().mean()
    (fit / torch.tensor([fit, penalty]).sum()).backward()
