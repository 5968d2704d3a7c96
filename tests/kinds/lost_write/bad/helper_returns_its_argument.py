import torch


def clip_(values):
    values.clamp_(-1, 1)
    return values


actions = torch.randn(4, 3) * 5
clip_(actions[:, [0, 2]])  # blamed by run
#> actions[:, [0, 2]] = clip_(actions[:, [0, 2]])
print(actions)
