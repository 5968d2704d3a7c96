import torch

image = torch.ones(3, 2)
image.unsqueeze(0)  # hinted by run  # blamed by check
#> image = image.unsqueeze(0)
print(image.shape[0])
#: fix leaves it
