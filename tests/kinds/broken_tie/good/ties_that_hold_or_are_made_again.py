import copy

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(4, 3), nn.Linear(3, 4, bias=False)
        self.tie()

    def tie(self):
        self.head.weight = self.embed.weight


def train(model):
    for p in model.parameters():
        nn.init.ones_(p)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    model.head(model.embed(torch.tensor([1]))).sum().backward()
    optimizer.step()


train(copy.deepcopy(Model()).double().to("cpu"))
train(Model().to_empty(device="cpu"))

with torch.device("meta"):
    again, loaded, apart, unused = Model(), Model(), Model(), Model()
again.to_empty(device="cpu")
again.tie()
train(again)

loaded.load_state_dict(again.state_dict(), assign=True)
loaded.embed.weight = loaded.head.weight
train(loaded)

apart.to_empty(device="cpu")
apart.head.weight = nn.Parameter(torch.zeros(4, 3))
train(apart)

unused.to_empty(device="cpu").load_state_dict(again.state_dict())
train(Model())
