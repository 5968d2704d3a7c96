import torch
import torch.nn as nn
import torch.nn.functional as F


class Routed(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.router = nn.Linear(width, 2)
        self.experts = nn.ModuleList(nn.Linear(width, width) for _ in range(2))

    def forward(self, x):
        share = self.router(x).softmax(1)
        self.balance = share.mean(0).square().sum()
        return sum(share[:, i, None] * expert(x) for i, expert in enumerate(self.experts))


net = nn.Sequential(Routed(4), Routed(4))
opt = torch.optim.SGD(net.parameters(), lr=0.3)
x, y = torch.randn(16, 4), torch.randn(16, 4)
for _ in range(4):
    opt.zero_grad()
    loss = F.mse_loss(net(x), y)
    balance = torch.tensor([layer.balance for layer in net]).mean()  # blamed by run and check
    #> balance = torch.stack([layer.balance for layer in net]).mean()
    loss += 2.0 * balance
    loss.backward()
    opt.step()
print([loss.item(), *net[0].router.bias.tolist()])
