import torch

scale = torch.Tensor(2)  # blamed
torch.ones(2) * scale
