import torch
from torch import nn

model = nn.Linear(3, 1)
with torch.no_grad():
    model.weight.mul(0.01)  # blamed by run and check
    #> model.weight.mul_(0.01)
print(model(torch.ones(3)))
