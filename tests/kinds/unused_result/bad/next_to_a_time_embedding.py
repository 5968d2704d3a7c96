import torch


def embed(time, width):
    angles = time[:, None] * torch.arange(width)
    angles.clamp(max=3.0)  # blamed by run and check
    #> angles = angles.clamp(max=3.0)
    return angles.sin()


print(embed(torch.arange(3.0), 4))
