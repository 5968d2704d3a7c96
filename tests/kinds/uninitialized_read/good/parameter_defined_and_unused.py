import copy

import torch
from torch import nn


class Layer(nn.Linear):
    def __init__(self):
        super().__init__(2, 2)
        self.spare = nn.Parameter(torch.empty(2))
        self.register_buffer("marker", torch.empty(1))


layer = Layer().to(torch.float64)
other = copy.deepcopy(layer)
other.load_state_dict(layer.state_dict())
optimizer = torch.optim.AdamW(layer.parameters())
x = torch.ones(2).to(layer.marker).type_as(layer.spare)
layer(x).sum().backward()
nn.utils.clip_grad_norm_(layer.parameters(), 1.0)
optimizer.step()
print(x.view_as(layer.spare).expand_as(layer.spare).reshape_as(layer.spare).sum())
