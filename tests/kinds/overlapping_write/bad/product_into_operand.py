import torch

a, b = torch.randn(3, 3), torch.randn(3, 3)
torch.mm(a, b, out=a)  # blamed by run
#> a = a @ b
