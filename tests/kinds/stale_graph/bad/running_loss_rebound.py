import torch
import torch.nn.functional as F
from torch import nn

net, total = nn.Linear(2, 1), 0
for step in range(3):
    total = total + F.mse_loss(net(torch.randn(2)), torch.zeros(1))  # blamed by run and check
    total.backward()
#: raises: second time
