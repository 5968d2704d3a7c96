import torch
from torch.nn import functional as F

image = torch.empty(1, 1, 4, 4)  # blamed by run
#> image = torch.zeros(1, 1, 4, 4)
image[..., :3, :3] = 1.0
results = []
results.append(F.avg_pool2d(image, 2))
#: fix leaves it
