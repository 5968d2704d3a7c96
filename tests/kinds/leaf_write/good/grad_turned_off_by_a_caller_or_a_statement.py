import torch
from torch import nn

def reset(layer: nn.Linear, w: torch.Tensor):
    layer.weight.zero_()
net = nn.Linear(2, 2)
torch.set_grad_enabled(False)
net.weight.zero_()
torch.set_grad_enabled(True)
