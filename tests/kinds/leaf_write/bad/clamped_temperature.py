import torch
from torch import nn

temperature = nn.Parameter(torch.ones(()))
torch.clamp_(temperature, 0.01, 0.5)  # blamed
