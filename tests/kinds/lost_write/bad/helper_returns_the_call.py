import torch


def truncated_(tensor):
    with torch.no_grad():
        return tensor.normal_().clamp_(-2, 2)  # blamed by run


weight = torch.zeros(4, 3)
truncated_(weight[[0, 1]])  # blamed by check
#> weight[[0, 1]] = truncated_(weight[[0, 1]])
print(weight)
