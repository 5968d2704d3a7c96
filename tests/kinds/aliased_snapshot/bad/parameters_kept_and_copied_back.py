import torch
from torch import nn

model = nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
backup = {name: p for name, p in model.named_parameters() if p.requires_grad}  # blamed by run
#> backup = {name: p.detach().clone() for name, p in model.named_parameters() if p.requires_grad}
model(torch.ones(2)).sum().backward()
optimizer.step()
with torch.no_grad():
    for name, p in model.named_parameters():
        p.copy_(backup[name])
