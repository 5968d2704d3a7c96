import torch
from torch import nn

model = nn.Linear(2, 2)
with torch.inference_mode():
    out = model(torch.ones(2))
    out += 1
own = out.clone()
own *= 2
total = torch.zeros(2)
total += out
with torch.inference_mode():
    out.zero_()
    total += 1
