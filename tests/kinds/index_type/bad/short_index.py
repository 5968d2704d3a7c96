import torch

result = torch.ones(3)[torch.tensor([1], dtype=torch.int16)]  # blamed by run
#> result = torch.ones(3)[torch.tensor([1])]
print(result)
