import torch
from torch import nn


class Scale(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.empty(3))  # blamed by run and check


results = []
results.append(Scale().double().gain * 2)
