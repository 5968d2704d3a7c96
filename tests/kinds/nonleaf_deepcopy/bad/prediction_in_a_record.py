import copy

import torch
from torch import nn
from torch.nn import functional as F


def duplicate(record, key, new_key):
    record[new_key] = copy.deepcopy(record[key])  # blamed by run and check
    #> record[new_key] = record[key].detach().clone()


def binarise(record, key):
    record[key].gt_(0.5)


net = nn.Conv2d(1, 1, 3, padding=1)
record = {"image": torch.randn(2, 1, 6, 6), "label": torch.rand(2, 1, 6, 6)}
duplicate(record, "label", "hard_label")
binarise(record, "hard_label")
record["pred"] = net(record["image"]).sigmoid()
duplicate(record, "pred", "hard_pred")
binarise(record, "hard_pred")
F.binary_cross_entropy(record["pred"], record["label"]).backward()
agreement = (record["hard_pred"] == record["hard_label"]).float().mean()
print([agreement.item(), net.weight.grad.norm().item(), net.bias.grad.item()])
