import torch
from torch import nn


class Fuse(nn.Module):
    def __init__(self, channel):
        super().__init__()
        self.channel = channel
        self.first = nn.Conv2d(3, 4, 3, padding=1)
        self.second = nn.Conv2d(3, 4, 3, padding=1)

    def forward(self, image):
        hint = torch.relu(self.first(image)).mean(dim=1, keepdim=True)
        features = torch.relu(self.second(image))
        #> features = torch.relu(self.second(image)).clone()
        features[:, self.channel : self.channel + 1] += hint  # blamed by run and check
        return features


model = Fuse(channel=1)
model(torch.randn(2, 3, 6, 6)).square().mean().backward()
print([p.grad.norm().item() for p in model.parameters()])
