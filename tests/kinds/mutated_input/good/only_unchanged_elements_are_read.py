import torch


def rectify(x):
    out = x
    out[:2] = 0
    out[2:] = x[2:] * 2
    return out


print(rectify(torch.rand(4)).tolist())
