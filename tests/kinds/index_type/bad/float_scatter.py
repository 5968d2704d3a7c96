import torch

result = torch.zeros(2, 3).scatter_(1, torch.ones(2, 1), 1.0)  # blamed by run and check
#> result = torch.zeros(2, 3).scatter_(1, torch.tensor([[1], [1]]), 1.0)
print(result)
