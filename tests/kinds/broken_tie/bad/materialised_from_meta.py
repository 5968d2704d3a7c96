import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(4, 3), nn.Linear(3, 4, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, ids):
        return self.head(self.embed(ids))


with torch.device("meta"):
    model = Model()
model.to_empty(device="cpu")  # blamed by run and check
#+ model.head.weight = model.embed.weight
for p in model.parameters():
    nn.init.ones_(p)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
model(torch.tensor([1])).sum().backward()
optimizer.step()
