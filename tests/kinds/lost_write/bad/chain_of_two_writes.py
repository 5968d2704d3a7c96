import torch

gradient, top, limit = torch.tensor([1.0, 8.0]), 8.0, 2.0
big = gradient > limit
gradient[big].div_(top).mul_(limit)  # blamed by run and check
#> gradient[big] = gradient[big] / top * limit
print(gradient)
