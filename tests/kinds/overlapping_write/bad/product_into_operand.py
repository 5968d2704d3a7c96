import torch

a, b = torch.randn(3, 3), torch.randn(3, 3)
torch.mm(a, b, out=a)  # blamed by run
#> a = a @ b
#: may do no harm: the BLAS routine may read all of so small an operand before it writes
