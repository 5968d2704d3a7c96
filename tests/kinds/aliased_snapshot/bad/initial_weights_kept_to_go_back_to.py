import torch
#+ import copy
from torch import nn

net = nn.Linear(2, 1)
opt, bias = torch.optim.SGD(net.parameters(), lr=1), net.bias.item()
initial = net.state_dict()  # blamed by run and check
#> initial = copy.deepcopy(net.state_dict())
net(torch.ones(2)).backward()
opt.step()
net.load_state_dict(initial)
print(net.bias.item() != bias)
