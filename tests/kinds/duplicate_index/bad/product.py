import torch

survival, ids = torch.ones(4), torch.tensor([2, 2, 1])
survival[ids] *= torch.tensor([0.5, 0.25, 0.1])  # blamed
