import torch


def truncated_(tensor):
    with torch.no_grad():
        return tensor.normal_().clamp_(-2, 2)


weight = torch.zeros(4, 3)
truncated_(weight[[0, 1]])  # blamed by run and check
#> weight[[0, 1]] = truncated_(weight[[0, 1]])
print(weight)
