import torch
from torch import nn

model, got = nn.Sequential(nn.Linear(4, 4), nn.ReLU(inplace=True), nn.Linear(4, 1)), {}


def keep(module, arguments, output):
    got["first"] = output  # blamed by run
    #> got["first"] = output.clone()


model[0].register_forward_hook(keep)
model(torch.randn(5, 4))
print(got["first"].min())
