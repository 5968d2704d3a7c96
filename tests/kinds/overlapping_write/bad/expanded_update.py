import torch

tokens = torch.zeros(1, 3).expand(4, -1)
#> tokens = torch.zeros(1, 3).repeat(4, 1)
tokens += torch.randn(4, 3)  # blamed by run and check
