import torch

x = torch.ones(4, 3)
x.index_select(0, torch.tensor([1])).zero_()  # blamed by run
#> x[1] = 0
print(x)
