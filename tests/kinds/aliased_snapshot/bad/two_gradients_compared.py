import torch
from torch.nn import functional as F

weight = torch.ones(2, requires_grad=True)
weight.sum().backward()
first = weight.grad  # blamed by run
#> first = weight.grad.clone()
weight.grad.zero_()
(-weight).sum().backward()
print(F.cosine_similarity(first, weight.grad, dim=0))
