import torch
import torch.nn.functional as F


def clipped(x):
    return x.clamp_(max=0.5)


def either(x):
    shifted = x + 1
    return clipped(shifted) if shifted.is_floating_point() else shifted.clamp(max=1)


def both(x):
    return x.min(), F.relu(x, inplace=True)


print(either(torch.rand(2)).tolist(), [each.tolist() for each in both(torch.tensor([-1.0, 1.0]))])
