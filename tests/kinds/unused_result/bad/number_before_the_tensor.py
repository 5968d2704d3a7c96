import torch

scale, image = 0.5, torch.ones(2)
scale * image  # blamed by run
#> image = scale * image
#: fix leaves it
print(image + scale)
