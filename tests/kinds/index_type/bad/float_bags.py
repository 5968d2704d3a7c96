import torch
from torch import nn

nn.EmbeddingBag(4, 2)(torch.ones(1, 2))  # blamed
