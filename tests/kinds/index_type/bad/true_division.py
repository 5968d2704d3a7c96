import torch

x, flat = torch.randn(3, 2), torch.tensor([1, 4])
result = x[flat / 2]  # blamed by run
#> result = x[flat // 2]
print(result)
