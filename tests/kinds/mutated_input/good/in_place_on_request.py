import torch


def shift(x, inplace):
    out = x if inplace else x.clone()
    out += 1
    return out


x = torch.rand(2)
y = shift(x, True)
print(x.sum().item(), y.sum().item())
