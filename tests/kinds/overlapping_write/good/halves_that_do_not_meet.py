import torch

x = torch.arange(4)
x[2:] = x[:-2]
y = torch.zeros(2)
y[1:] = y[:-1]
