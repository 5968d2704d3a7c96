import torch
from torch import nn

net, target = nn.Linear(2, 2), torch.ones(2, dtype=torch.float64)
optimizer = torch.optim.SGD(net.parameters(), 0.1)
for _ in range(3):
    optimizer.zero_grad()
    out = target.new_tensor(net(torch.ones(2)), requires_grad=True)  # blamed by run
    #> out = net(torch.ones(2)).double()
    (out @ target).backward()
    optimizer.step()
