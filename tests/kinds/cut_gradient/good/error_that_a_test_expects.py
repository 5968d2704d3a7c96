#: exhaustive
import torch

import unittest

x = torch.randn(3, requires_grad=True)
with unittest.TestCase().assertRaises(RuntimeError):
    x.detach().sum().backward()
