import torch
from torch import nn

nn.Embedding(4, 2)(torch.Tensor([1, 2]))  # blamed
