import torch


def score(x):
    x *= 2
    return x.sum().item()


staging = torch.rand(2)
for row in torch.rand(3, 2):
    staging.copy_(row)
    result = score(staging)
    print(result)
