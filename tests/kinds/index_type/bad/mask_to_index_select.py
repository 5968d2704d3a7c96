import torch

x = torch.randn(3)
result = x.index_select(0, x > 0)  # blamed by run
#> result = x[x > 0]
print(result)
