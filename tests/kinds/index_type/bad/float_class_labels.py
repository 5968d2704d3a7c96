import torch
from torch.nn import functional as F

F.cross_entropy(torch.randn(3, 2), torch.tensor([0.0, 1.0, 1.0]))  # blamed
