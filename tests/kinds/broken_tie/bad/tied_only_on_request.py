import torch
from torch import nn


class Model(nn.Module):
    def __init__(self, is_tied):
        super().__init__()
        self.embed, self.head = nn.Embedding(4, 3), nn.Linear(3, 4, bias=False)
        if is_tied:
            self.head.weight = self.embed.weight


with torch.device("meta"):
    model = Model(is_tied=True)
model.to_empty(device="cpu")  # blamed by run and check
for p in model.parameters():
    nn.init.ones_(p)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
model.head(model.embed(torch.tensor([1]))).sum().backward()
optimizer.step()
