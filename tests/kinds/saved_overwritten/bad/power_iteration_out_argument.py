import torch
from torch import nn
from torch.nn import functional as F


class LipschitzLinear(nn.Module):
    def __init__(self, n_in, n_out):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(n_out, n_in))
        self.register_buffer("left", F.normalize(torch.randn(n_out), dim=0))

    def forward(self, x):
        with torch.no_grad():
            right = self.weight.t() @ self.left
            right /= right.norm()
            image = self.weight @ right
            torch.div(image, image.norm(), out=self.left)  # blamed by run and check
            #> self.left = image / image.norm()
        gain = torch.dot(self.left, self.weight @ right)
        return F.linear(x, self.weight / gain)


critic = nn.Sequential(LipschitzLinear(6, 8), nn.LeakyReLU(0.2, inplace=True), nn.Linear(8, 1))
real, fake = torch.randn(5, 6) + 1, torch.randn(5, 6)
loss = F.softplus(-critic(real)).mean()
loss += F.softplus(critic(fake)).mean()
loss.backward()
print(critic[0].weight.grad.sum(1).tolist())
