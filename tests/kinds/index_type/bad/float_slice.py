import torch

x = torch.zeros(4)
x[: len(x) / 2]  # blamed
