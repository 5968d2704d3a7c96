import unittest

import torch
from torch import nn

x = torch.tensor([-1.0, 1.0])
y = nn.LeakyReLU(inplace=True)(x)
unittest.TestCase().assertEqual(x.tolist(), y.tolist())
