import torch
from torch.nn import functional as F

F.one_hot(torch.tensor([0, 1], dtype=torch.int32))  # blamed
