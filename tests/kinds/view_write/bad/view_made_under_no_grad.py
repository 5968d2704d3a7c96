import torch

y = torch.randn(3, requires_grad=True) * 2
with torch.no_grad():
#> with torch.enable_grad():
    head = y[:2]
head.add_(1)  # blamed by run and check
#: raises: inplace
#: fix leaves it
