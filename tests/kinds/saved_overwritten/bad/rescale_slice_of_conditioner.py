import torch
from torch import nn
from torch.nn import functional as F


class Coupling(nn.Module):
    def __init__(self, half, hidden):
        super().__init__()
        self.hidden = hidden
        self.inner, self.outer = nn.Linear(half, hidden), nn.Linear(hidden, 2 * half)

    def conditioner(self, x):
        h = F.relu(self.inner(x), inplace=True)
        return F.relu(self.outer(h))

    def forward(self, kept, moved):
        params = self.conditioner(kept).reshape(len(kept), -1, 2)
        log_scale, shift = params[..., 0], params[..., 1]
        log_scale /= self.hidden**0.5  # blamed by run and check
        #> log_scale = log_scale / self.hidden**0.5
        z = moved * log_scale.exp()
        z += shift
        return z, log_scale.sum(1)


flow = Coupling(3, 16)
data = torch.randn(10, 6)
z, log_det = flow(data[:, :3], data[:, 3:])
(0.5 * z.square().sum(1) - log_det).mean().backward()
print([p.grad.norm().item() for p in flow.parameters()])
