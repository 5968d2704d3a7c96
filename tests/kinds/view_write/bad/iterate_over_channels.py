import torch
from torch import nn

MEAN, STD = (0.5, 0.4, 0.3), (0.2, 0.25, 0.3)


def to_display(image):
    shown = image.clone()
    for plane, mean, std in zip(shown, MEAN, STD, strict=False):
    #> for plane, mean, std in zip((shown[at] for at in range(3)), MEAN, STD, strict=False):
        plane.mul_(std).add_(mean)  # blamed by run and check
    return shown.clamp(0, 1)


net = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(inplace=True), nn.Flatten(0), nn.Linear(64, 3))
image = torch.randn(3, 6, 6, requires_grad=True)
net(image).max().backward()
heat = image.grad.abs().sum(0)
heat /= heat.max()
overlay = 0.5 * to_display(image) + 0.5 * heat
print(overlay.sum((1, 2)).tolist())
