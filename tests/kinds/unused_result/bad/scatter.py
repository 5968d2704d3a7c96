import torch

hot = torch.zeros(3, 4)
hot.scatter(1, torch.tensor([[0], [2], [1]]), 1.0)  # blamed by run and check
#> hot.scatter_(1, torch.tensor([[0], [2], [1]]), 1.0)
print(hot.tolist())
