import torch
from torch import nn

model, seen = nn.Sequential(nn.Linear(2, 2), nn.ReLU(inplace=True)), []
model[1].register_forward_hook(lambda module, arguments, output: seen.append(output.detach()))
for x in torch.randn(5, 3, 2):
    model(x)
print(torch.cat(seen).mean())
