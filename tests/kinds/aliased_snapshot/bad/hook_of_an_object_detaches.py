import functools

import torch
from torch import nn


class Tap:
    def __init__(self, model):
        self.features = {}
        model[0].register_forward_hook(functools.partial(self.record, "first"))

    def record(self, name, module, arguments, output):
        self.features[name] = output.detach()  # blamed by run
        #> self.features[name] = output.detach().clone()


net = nn.Sequential(nn.Linear(4, 4), nn.ReLU(inplace=True))
tap = Tap(net)
with torch.no_grad():
    net(torch.randn(5, 4))
print([each.mean() for each in tap.features.values()])
