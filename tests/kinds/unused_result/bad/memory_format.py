import torch

images = torch.ones(2, 3, 4, 4)
images.contiguous(memory_format=torch.channels_last)  # blamed by run and check
#> images = images.contiguous(memory_format=torch.channels_last)
print((images * 2).stride())
