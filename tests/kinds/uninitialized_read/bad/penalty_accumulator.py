import torch
import torch.nn as nn
import torch.nn.functional as F


def orthogonality(model):
    total = torch.FloatTensor(1)  # blamed by run and check
    #> total = torch.zeros(1)
    for name, p in model.named_parameters():
        if name.endswith("weight"):
            gram = p @ p.t()
            gram -= torch.eye(len(p))
            total += gram.abs().sum()
    return total


model = nn.Sequential(nn.Linear(5, 4), nn.Tanh(), nn.Linear(4, 2))
opt = torch.optim.SGD(model.parameters(), lr=0.05)
x, y = torch.randn(10, 5), torch.randn(10, 2)
losses = []
for _ in range(3):
    opt.zero_grad()
    loss = F.mse_loss(model(x), y) + 0.1 * orthogonality(model)
    loss.backward()
    opt.step()
    losses.append(loss.item())
#: fix leaves it
