import unittest

import torch
from torch.nn import functional as F

x, mean, variance = torch.randn(4, 2), torch.zeros(2), torch.ones(2)
F.batch_norm(x, mean, variance, training=True)
torch.rand_like(x)
x.cpu()
x.type()
_ = x.sum(dim=0)
with unittest.TestCase().assertRaises(RuntimeError):
    x.repeat(2)
print(x, mean)
x.repeat(2, 1)
x.sum(dim=0)
print(mean)
