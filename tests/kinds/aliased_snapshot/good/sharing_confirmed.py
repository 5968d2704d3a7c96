import unittest

import torch

base = torch.zeros(3)
other, same = base.detach(), base
base += 1
print(torch.equal(other, base), torch.equal(same, base))
unittest.TestCase().assertEqual((other - base).abs().sum().item(), 0)
if (other - base).any():
    raise RuntimeError("they no longer share their memory")
