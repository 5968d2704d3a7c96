import torch
import torch.nn.functional as F
from torch import nn


def features(layers, x):
    kept = []
    for layer in layers:
        x = layer(x)
        kept.append(x)
        #> kept.append(x.clone())
        x = F.relu(x, inplace=True)  # blamed by run  # hinted by check
    return kept


with torch.no_grad():
    print([each.min().item() for each in features([nn.Linear(4, 4), nn.Linear(4, 4)], torch.randn(8, 4))])
