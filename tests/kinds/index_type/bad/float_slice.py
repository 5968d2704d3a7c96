import torch

x = torch.zeros(4)
result = x[: len(x) / 2]  # blamed by run
#> result = x[: len(x) // 2]
print(result)
