import torch

result = torch.take(torch.ones(3), torch.tensor([1], dtype=torch.int32))  # blamed by run
#> result = torch.take(torch.ones(3), torch.tensor([1]))
print(result)
