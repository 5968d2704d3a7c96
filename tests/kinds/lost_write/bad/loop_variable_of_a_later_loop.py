import torch
from torch import nn


def apply_mask(model, masks):
    for layer, mask in zip(model, masks, strict=False):
        weight = layer.weight.data[mask]
        weight.zero_()  # blamed by run and check
        #+ layer.weight.data[mask] = weight
    for layer in model:
        weight = layer.weight
        print(weight.sum())


apply_mask([nn.Linear(2, 2)], [torch.eye(2).bool()])
