import torch

x = torch.randn(6, 4)
square = x[:4].clone()
square += square.t()  # blamed by run and check
#> square = square + square.t()
print(square)
