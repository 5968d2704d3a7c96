import torch
from torch import nn

model, bank = nn.Linear(2, 2), torch.zeros(4, 2)
for at, x in enumerate(torch.randn(2, 2)):
    feature = model(x)
    (bank.clone() @ feature).sum().backward()
    bank[at] = feature  # blamed by run and check
    #> bank[at] = feature.detach()
