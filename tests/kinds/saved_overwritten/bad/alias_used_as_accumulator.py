import torch
from torch import nn
from torch.nn import functional as F


class DilatedSum(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.paths = nn.ModuleList(nn.Conv1d(width, width, 3, padding=d, dilation=d) for d in (1, 2, 4))

    def forward(self, x):
        total = x
        for path in self.paths:
            update = path(x)
            update *= 0.5
            total += update  # blamed by run and check
            #> total = total + update
        return total


lift, body = nn.Conv1d(1, 4, 1), DilatedSum(4)
clean = torch.randn(2, 1, 16)
noisy = clean.clone().add_(torch.randn(2, 1, 16), alpha=0.3)
restored = body(lift(noisy)).mean(1, keepdim=True)
F.mse_loss(restored, clean).backward()
print([p.grad.norm().item() for p in [lift.weight, *(p.weight for p in body.paths)]])
#: fix leaves it
