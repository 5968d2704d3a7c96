import torch

x = torch.randn(6, 4)
print(x.index_select(0, [1]), x.index_select(1, [2]))  # blamed by run and check  # blamed by check
#> print(x[1:2], x[:, 2:3])
