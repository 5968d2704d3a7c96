import torch
from torch import nn
from torch.nn import functional as F

table = nn.Parameter(torch.empty(5, 3))  # blamed by run
results = []
results.append(F.embedding(torch.tensor([0, 2]), table).sum())
