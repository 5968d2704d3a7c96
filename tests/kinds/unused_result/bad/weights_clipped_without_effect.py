import torch
from torch import nn

net = nn.Linear(4, 4)
x = torch.randn(6, 4)
for each in net.parameters():
    each.clamp(-0.1, 0.1)  # blamed by run
    #> each.data.clamp_(-0.1, 0.1)
print(net(x))
