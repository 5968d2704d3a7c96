import copy

import torch
from torch import nn

model, features = nn.Linear(2, 2), {}


def keep(name):
    def hook(module, arguments, output):
        features[name] = output
        #> features[name] = output.detach()

    return hook


model.register_forward_hook(keep("last"))
model(torch.ones(2))
result = copy.deepcopy(features)  # blamed by run
