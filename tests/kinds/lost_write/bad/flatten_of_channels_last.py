import torch
from torch import nn

conv = nn.Conv2d(2, 3, 2).to(memory_format=torch.channels_last)
flat = conv.weight.data.flatten()
smallest = flat.abs().argsort()[:5]
flat[smallest] = 0.0  # blamed by run
#+ conv.weight.data.copy_(flat.view(conv.weight.shape))
print(conv.weight)
