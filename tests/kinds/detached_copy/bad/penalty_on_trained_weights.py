import torch
from torch import nn

model = nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for x in torch.randn(3, 2):
    optimizer.zero_grad()
    penalty = torch.norm(torch.tensor([p.norm() for p in model.parameters()]))  # blamed by run
    #> penalty = torch.norm(torch.stack([p.norm() for p in model.parameters()]))
    (model(x).square().sum() + 0.1 * penalty).backward()
    optimizer.step()
