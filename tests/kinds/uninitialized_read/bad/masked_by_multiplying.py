import torch

x = torch.empty(4)  # blamed by run
#> x = torch.zeros(4)
x[:2] = 1.0
results = []
results.append((x * torch.tensor([1.0, 1.0, 0.0, 0.0])).tolist())
#: fix leaves it
