import torch
from torch import nn

embedding = nn.Embedding(5, 3)(torch.tensor([1, 2]))  # blamed by run and check
head = nn.Linear(3, 1)
for _ in range(2):
    out = head(embedding)
    out.sum().backward()
