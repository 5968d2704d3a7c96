import torch


def embed(time, width):
    angles = time[:, None] * torch.arange(width)
    angles.clamp(max=3.0)  # blamed
    return angles.sin()


print(embed(torch.arange(3.0), 4))
