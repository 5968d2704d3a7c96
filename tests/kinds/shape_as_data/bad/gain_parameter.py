import torch
import torch.nn as nn
import torch.nn.functional as F


class Gain(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.scale = nn.Parameter(torch.Tensor(shape))  # blamed by run and check
        #> self.scale = nn.Parameter(torch.empty(shape))
        nn.init.ones_(self.scale)

    def forward(self, x):
        return x * self.scale


layer = Gain((4,))
opt = torch.optim.SGD(layer.parameters(), lr=0.5)
x = torch.randn(32, 4)
y = x * torch.tensor([0.5, -1.0, 2.0, 3.0])
losses = []
for _ in range(5):
    opt.zero_grad()
    loss = F.mse_loss(layer(x), y)
    loss.backward()
    opt.step()
    losses.append(loss.item())
print(losses)
