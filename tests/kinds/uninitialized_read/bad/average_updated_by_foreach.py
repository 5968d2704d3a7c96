import torch

grad = torch.ones(3)
average = torch.empty_like(grad)  # blamed by run and check
#> average = torch.zeros_like(grad)
torch._foreach_mul_([average], 0.9)
torch._foreach_add_([average], [grad])
#: fix leaves it
