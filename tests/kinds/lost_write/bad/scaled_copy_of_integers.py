import torch

pixels = torch.arange(6, dtype=torch.uint8)
pixels.float().div_(4)  # blamed by run
print(pixels)
