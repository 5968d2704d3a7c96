import torch
from torch import nn
from torch.nn import functional as F


class Critic(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b, self.score = nn.Linear(4, 8), nn.Linear(8, 8), nn.Linear(8, 1, bias=False)

    def forward(self, x):
        h = F.leaky_relu(self.a(x), 0.2, inplace=True)
        g = torch.tanh(self.b(h))
        g = F.dropout(g, 0.3, self.training, inplace=True)  # blamed by run and check
        #> g = F.dropout(g, 0.3, self.training)
        return self.score(g)


def slope_penalty(critic, real, fake):
    between = fake.clone().lerp_(real, torch.rand(len(real), 1)).requires_grad_()
    (slope,) = torch.autograd.grad(critic(between).sum(), between, create_graph=True)
    return (slope.norm(dim=1) - 1).square().mean()


critic = Critic()
real, fake = torch.randn(6, 4) + 1, torch.randn(6, 4)
loss = critic(fake).mean() - critic(real).mean()
loss += 10 * slope_penalty(critic, real, fake)
loss.backward()
print([p.grad.norm().item() for p in critic.parameters()])
