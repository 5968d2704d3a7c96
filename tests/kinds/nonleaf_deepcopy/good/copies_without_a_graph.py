import copy

import torch
from torch import nn

model = nn.Linear(2, 2)
out = model(torch.ones(2))
with torch.no_grad():
    constant = model(torch.ones(2))
print(copy.deepcopy([out.detach(), constant, model.weight]), copy.copy(out))
