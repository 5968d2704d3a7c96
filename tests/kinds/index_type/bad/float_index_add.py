import torch

torch.zeros(3).index_add_(0, torch.ones(2), torch.ones(2))  # blamed
