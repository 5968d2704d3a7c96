import torch

result = torch.zeros(3).index_add_(0, torch.ones(2), torch.ones(2))  # blamed by run and check
#> result = torch.zeros(3).index_add_(0, torch.tensor([1, 1]), torch.ones(2))
print(result)
