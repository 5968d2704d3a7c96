import torch

x = torch.zeros(3).unsqueeze(0).expand(4, -1)
#> x = torch.zeros(3).unsqueeze(0).repeat(4, 1)
x += 1  # blamed by run and check
#: raises: memory location
