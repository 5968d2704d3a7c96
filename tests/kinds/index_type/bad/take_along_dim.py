import torch

torch.take_along_dim(torch.ones(2, 2), torch.zeros(2, 1), 1)  # blamed
