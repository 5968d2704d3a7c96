import torch

x = torch.randn(6, 4)
print(torch.index_select(x, 1, [-1, 0]))  # blamed by run and check
#> print(x[:, [-1, 0]])
