import torch

result = torch.zeros(2, 3).scatter_(1, [[0], [1]], 1.0)  # blamed by run and check
#> result = torch.zeros(2, 3).scatter_(1, torch.tensor([[0], [1]]), 1.0)
print(result)
