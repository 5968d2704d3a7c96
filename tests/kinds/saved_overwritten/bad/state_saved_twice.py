import torch
from torch import nn

net, head = nn.Linear(4, 4), nn.Linear(4, 1)
weights = [*net.parameters(), *head.parameters()]
x = torch.randn(6, 4)


def descend(loss):
    for each in weights:
        each.grad = None
    loss.backward()
    with torch.no_grad():
        for each in weights:
            each -= 0 if each.grad is None else 0.1 * each.grad


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("scale", torch.ones(4))
    def forward(self, h):
        out = h * self.scale + (h / self.scale).tanh()
        self.scale.mul_(0.9).add_(h.detach().abs().mean(0))  # blamed by run and check
        #> self.scale = self.scale * 0.9 + h.detach().abs().mean(0)
        return out
layer = Layer()
for _ in range(2):
    descend(layer(net(x)).mean())
print(layer.scale)
