import torch
from torch import nn
from torch.nn import functional as F

conv = nn.Conv2d(1, 1, 1)
image = conv(torch.randn(1, 1, 3, 3))
out = F.conv2d(image, conv.weight)
image += 1  # blamed by run and check
#> image = image + 1
out.sum().backward()
