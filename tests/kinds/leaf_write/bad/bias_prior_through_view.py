import torch
from torch import nn
from torch.nn import functional as F


class Detect(nn.Module):
    def __init__(self, channels, anchors=2, fields=6):
        super().__init__()
        self.anchors = anchors
        self.conv = nn.Conv2d(channels, anchors * fields, 1)
        nn.init.normal_(self.conv.weight, std=0.1)
        self.set_priors()

    def set_priors(self):
        per_anchor = self.conv.bias.view(self.anchors, -1)
        per_anchor[:, 4] -= 3.0  # blamed by run and check
        #> with torch.no_grad():
        #+     per_anchor[:, 4] -= 3.0

    def forward(self, feat):
        return self.conv(feat).unflatten(1, (self.anchors, -1))


head = Detect(5)
objectness = head(torch.randn(2, 5, 4, 4))[:, :, 4]
present = torch.zeros_like(objectness)
present[0, 1, 2, 2] = 1.0
F.binary_cross_entropy_with_logits(objectness, present).backward()
print([p.grad.norm().item() for p in head.parameters()])
