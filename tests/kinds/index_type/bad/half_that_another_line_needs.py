import torch

x = torch.arange(5.0)
half = len(x) / 2
print(x[:half], x - half)  # blamed by run
#> print(x[:2], x - half)
#: fix leaves it
