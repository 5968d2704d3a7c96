import torch

index = torch.tensor([0, 1])
picked = torch.randn(4, requires_grad=True)[index]
index += 1  # blamed by run and check
#> index = index + 1
picked.sum().backward()
#: raises: modified by an inplace operation
