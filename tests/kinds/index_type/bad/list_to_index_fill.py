import torch

result = torch.zeros(3).index_fill_(0, [0, 1], 1.0)  # blamed by run and check
#> result = torch.zeros(3).index_fill_(0, torch.tensor([0, 1]), 1.0)
print(result)
