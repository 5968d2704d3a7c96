import torch

x = torch.ones(3)
noise = torch.empty_like(x)  # blamed by run and check
#> noise = torch.randn_like(x)
x += noise
#: fix leaves it
