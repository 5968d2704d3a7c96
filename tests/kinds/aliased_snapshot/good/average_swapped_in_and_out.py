import torch
from torch import nn

model = nn.Linear(3, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
shadow = {name: p.data.clone() for name, p in model.named_parameters()}
averaged = torch.optim.swa_utils.AveragedModel(model)
for x in torch.randn(5, 4, 3):
    optimizer.zero_grad()
    model(x).square().mean().backward()
    optimizer.step()
    averaged.update_parameters(model)
    backup = {}
    for name, p in model.named_parameters():
        shadow[name].lerp_(p.data, 0.1)
        backup[name] = p.data
        p.data = shadow[name]
    print(model(x).sum().item())
    for name, p in model.named_parameters():
        p.data = backup[name]
