import torch
from torch import nn

synapse, total_charge = nn.Linear(2, 2), torch.zeros(2)
for x in torch.randn(3, 2):
    total_charge = total_charge + synapse(x)  # blamed by run and check
    total_charge.sigmoid().sum().backward()
    #+ total_charge = total_charge.detach()
