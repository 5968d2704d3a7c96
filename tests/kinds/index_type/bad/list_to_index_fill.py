import torch

torch.zeros(3).index_fill_(0, [0, 1], 1.0)  # blamed
