import torch

x = torch.tensor([-1.0, 0.0, 2.0])
y = torch.empty_like(x)  # blamed by run
#> y = torch.zeros_like(x)
y[x > 0] = 1.0
y[x < 0] = -1.0
results = []
results.append(y.sum())
#: fix leaves it
