#: exhaustive
import torch
from torch import nn

cell, picked = nn.Linear(2, 32), []
for _ in range(8):
    picked.append(cell(torch.randn(200, 2)).tanh()[0])
torch.stack(picked).sum().backward()
