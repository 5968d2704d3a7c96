#: exhaustive
import torch
from torch import nn

encoder, features = nn.Linear(2, 32), []
with torch.no_grad():
    for _ in range(8):
        features.append(encoder(torch.randn(4, 50, 2))[:, 0])  # hinted by run
