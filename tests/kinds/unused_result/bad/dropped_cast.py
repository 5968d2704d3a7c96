import torch

x = torch.randn(6, 4)
x.double()  # blamed by run and check
#> x = x.double()
print(x.sum().element_size())
