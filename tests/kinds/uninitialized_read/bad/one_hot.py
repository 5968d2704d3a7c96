import torch

hot = torch.FloatTensor(3, 4)  # blamed by run
#> hot = torch.zeros(3, 4)
hot.scatter_(1, torch.tensor([[0], [1], [2]]), 1)
results = []
results.append((hot * 2).sum())
#: fix leaves it
