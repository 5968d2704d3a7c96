import torch
from torch import nn
from torch.nn import functional as F


class RunningCovariance:
    def __init__(self):
        self.total = torch.zeros(())
        self.count = 0

    def update(self, predicted, gold):
        predicted, gold = predicted.detach(), gold.detach()
        gold -= gold.mean()  # blamed by run and check
        #> gold = gold - gold.mean()
        self.total += ((predicted - predicted.mean()) * gold).sum()
        self.count += len(gold)


model = nn.Linear(4, 1)
inputs = torch.randn(16, 4)
ratings = inputs[:, 0] + 3.0
metric = RunningCovariance()
for _epoch in range(2):
    model.zero_grad()
    predicted = model(inputs).squeeze(1)
    loss = F.mse_loss(predicted, ratings)
    metric.update(predicted, ratings)
    loss.backward()
print([metric.total.item() / metric.count, model.weight.grad.norm().item(), model.bias.grad.item()])
#: fix leaves it
