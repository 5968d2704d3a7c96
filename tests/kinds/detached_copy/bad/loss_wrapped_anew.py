import torch
from torch import nn

net = nn.Linear(2, 1)
opt = torch.optim.SGD(net.parameters(), lr=1)
for _ in range(3):
    opt.zero_grad()
    loss = torch.tensor(net(torch.ones(2)).sum(), requires_grad=True)  # blamed by run and check
    #> loss = net(torch.ones(2)).sum()
    loss.backward()
    opt.step()
print(net.weight.grad is None)
