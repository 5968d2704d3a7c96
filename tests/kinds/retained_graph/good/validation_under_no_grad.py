import torch
from torch import nn

model, predictions = nn.Linear(3, 1), []
with torch.no_grad():
    for x in torch.randn(10, 4, 3):
        predictions.append(model(x))
