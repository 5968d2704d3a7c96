import itertools

import torch
from torch import nn
from torch.nn import functional as F


def make_mlp(sizes, drop):
    layers = []
    for n_in, n_out in itertools.pairwise(sizes[:-1]):
        layers.append(nn.Linear(n_in, n_out))
        layers.append(nn.ReLU(inplace=True))
        if drop > 0:
            layers.append(nn.Dropout(drop, inplace=True))
            #> layers.append(nn.Dropout(drop))
    layers.append(nn.Linear(sizes[-2], sizes[-1]))
    return nn.Sequential(*layers)


model = make_mlp([5, 16, 8, 1], drop=0.25)
features = torch.randn(32, 5)
features -= features.mean(0)
wanted = features[:, :1].sign()
out = model(features)  # blamed by run and check
loss = F.smooth_l1_loss(out, wanted)
loss.backward()
print([p.grad.norm().item() for p in model.parameters()])
