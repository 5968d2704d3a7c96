import torch


def clip_(values):
    values.clamp_(-1, 1)  # blamed by run
    return values


actions = torch.randn(4, 3) * 5
clip_(actions[:, [0, 2]])
#> actions[:, [0, 2]] = clip_(actions[:, [0, 2]])
print(actions)
