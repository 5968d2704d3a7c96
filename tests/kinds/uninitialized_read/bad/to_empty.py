import torch
from torch import nn

model = nn.Linear(3, 2, device="meta")
model.to_empty(device="cpu")  # blamed by run
results = []
results.append(model(torch.ones(3)))
