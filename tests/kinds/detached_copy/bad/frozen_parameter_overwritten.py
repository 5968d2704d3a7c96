import torch
from torch import nn


class Filter(nn.Module):
    def __init__(self):
        super().__init__()
        self.width, self.gain = nn.Parameter(torch.ones(())), nn.Parameter(torch.ones(()))
        self.conv = nn.Conv1d(1, 1, 3, bias=False).requires_grad_(False)

    def forward(self, x):
        kernel = torch.exp(-torch.arange(3.0) / self.width)
        self.conv.weight.data = kernel.detach().view(1, 1, 3)  # blamed by run and check
        #> del self.conv.weight
        #+ self.conv.weight = kernel.view(1, 1, 3)
        return self.gain * self.conv(x)


model = Filter()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for x in torch.randn(3, 1, 1, 5):
    optimizer.zero_grad()
    model(x).sum().backward()
    optimizer.step()
#: fix leaves it
