#: exhaustive
import torch
from torch import nn

vectors = torch.randn(6, 3)
table, head = nn.Embedding.from_pretrained(vectors, freeze=False), nn.Linear(3, 2)
optimizer = torch.optim.SGD([*table.parameters(), *head.parameters()], lr=0.1)
for words in torch.randint(6, (5, 8)):
    optimizer.zero_grad()
    loss = head(table(words).detach()).square().mean()
    loss.backward()
    optimizer.step()
