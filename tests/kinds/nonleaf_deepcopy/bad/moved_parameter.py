import torch
from torch import nn


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(2)).to(torch.float64)
        #> self.scale = nn.Parameter(torch.ones(2, dtype=torch.float64))


result = nn.TransformerEncoder(Scaled(), 2)  # blamed by run
