import torch

token = torch.empty(1, 3)  # blamed
token.repeat(4, 1) + 1
