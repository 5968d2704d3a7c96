import torch
from torch import nn


class Head(nn.Module):
    def __init__(self, channels, cell=8.0):
        super().__init__()
        self.conv = nn.Conv2d(channels, 5, 1)
        self.cell = cell
        self.register_buffer("prior", torch.tensor([12.0, 20.0]))

    def forward(self, feat):
        raw = self.conv(feat).permute(0, 2, 3, 1)
        rows, cols = torch.meshgrid(torch.arange(raw.size(1)), torch.arange(raw.size(2)), indexing="ij")
        origin = torch.stack([cols, rows], -1).float()
        origin -= 0.5
        box = raw.sigmoid()
        #> box = raw.sigmoid().clone()
        box[..., :2] = (2 * box[..., :2] + origin) * self.cell  # blamed by run and check
        box[..., 2:4] = (2 * box[..., 2:4]).square() * self.prior
        return box.flatten(1, 2)


head = Head(6)
feat = torch.randn(2, 6, 4, 4)
boxes = head(feat)
loss = (boxes[..., :4] / 32).var(1).mean()
loss -= boxes[..., 4].log().mean()
loss.backward()
print([p.grad.norm().item() for p in head.parameters()])
