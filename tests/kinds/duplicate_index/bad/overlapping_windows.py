import torch

signal, starts = torch.zeros(8), torch.tensor([0, 2, 4])
signal[starts[:, None] + torch.arange(4)] += torch.ones(3, 4)  # blamed by run
#> signal += torch.tensor([1, 1, 2, 2, 2, 2, 1, 1])
