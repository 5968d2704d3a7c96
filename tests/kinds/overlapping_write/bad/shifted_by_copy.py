import torch

line = torch.arange(6.0)
line[1:].copy_(line[:-1])  # blamed by run and check
#> line[1:] = line[:-1].clone()
print(line)
