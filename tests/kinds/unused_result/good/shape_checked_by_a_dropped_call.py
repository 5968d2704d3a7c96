import torch


def check_broadcast(a, b):
    try:
        torch.add(a, b)
    except RuntimeError as error:
        raise ValueError("shapes differ") from error


x = torch.ones(2, 3)
check_broadcast(x, torch.ones(3))
print(x.sum())
