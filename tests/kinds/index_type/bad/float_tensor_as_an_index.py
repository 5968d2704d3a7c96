import torch

result = torch.zeros(3)[torch.Tensor([0, 1])]  # blamed by run and check
#> result = torch.zeros(3)[torch.tensor([0, 1])]
print(result)
#: raises: indices
