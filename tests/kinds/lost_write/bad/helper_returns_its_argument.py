import torch


def clip_(values):
    values.clamp_(-1, 1)  # blamed
    return values


actions = torch.randn(4, 3) * 5
clip_(actions[:, [0, 2]])
print(actions)
