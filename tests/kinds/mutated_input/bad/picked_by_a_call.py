import torch


def smaller(a, b):
    return a if a.sum() < b.sum() else b


left, right = torch.rand(2), torch.rand(2) + 1
side = smaller(left, right)
side += 1  # hinted by run
print(side.sum().item(), left.sum().item())
