import torch
import torch.nn as nn
import torch.nn.functional as F


def update(net, opt, states, returns):
    opt.zero_grad()
    loss = F.mse_loss(net(states).squeeze(1), returns)
    loss.backward()
    for p in net.parameters():
        p.grad.clamp(-0.5, 0.5)  # blamed by run and check
        #> p.grad.clamp_(-0.5, 0.5)
    opt.step()
    return loss.item()


net = nn.Sequential(nn.Linear(3, 8), nn.ReLU(), nn.Linear(8, 1))
opt = torch.optim.SGD(net.parameters(), lr=0.02)
states = torch.randn(16, 3)
returns = states.sum(1) * 5 + 10
print([update(net, opt, states, returns) for _ in range(4)])
