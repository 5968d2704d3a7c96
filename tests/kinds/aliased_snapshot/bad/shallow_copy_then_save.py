import io
#+ import copy

import torch
import torch.nn as nn
import torch.nn.functional as F


class EarlyStop:
    def __init__(self, patience):
        self.patience, self.best, self.waited, self.weights = patience, float("inf"), 0, None

    def should_stop(self, score, model):
        self.waited += 1
        if score < self.best:
            self.best, self.waited = score, 0
            self.weights = model.state_dict().copy()  # blamed by run and check
            #> self.weights = copy.deepcopy(model.state_dict())
        return self.waited >= self.patience


model = nn.Linear(4, 1)
opt = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
x = torch.randn(32, 4)
y = x.sum(1, keepdim=True)
stopper = EarlyStop(patience=2)
for _epoch in range(30):
    opt.zero_grad()
    F.mse_loss(model(x[:24]), y[:24]).backward()
    opt.step()
    if stopper.should_stop(F.mse_loss(model(x[24:]), y[24:]).item(), model):
        break
blob = io.BytesIO()
torch.save(stopper.weights, blob)
blob.seek(0)
print(torch.load(blob)["weight"].flatten().tolist())
