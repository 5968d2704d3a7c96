import torch
import torch.nn as nn


@torch.no_grad()
def init_layer(module):
    if isinstance(module, nn.Linear):
        nn.init.normal_(module.weight.float(), std=0.02)  # blamed by run
        #> module.weight.copy_(nn.init.normal_(module.weight.float(), std=0.02))
        module.bias.zero_()


layers = nn.ModuleList([nn.Linear(6, 6), nn.Linear(6, 6, dtype=torch.bfloat16)])
layers.apply(init_layer)
x = torch.randn(4, 6)
spread = []
with torch.no_grad():
    for layer in layers:
        spread.append(layer(x.to(layer.weight.dtype)).float().std().item())
print(spread)
