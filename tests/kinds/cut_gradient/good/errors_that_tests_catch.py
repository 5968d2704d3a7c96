#: exhaustive
import unittest

import torch

def test_is_not_differentiable(x):
    has_raised = False
    try:
        x.argmax().float().backward()
    except RuntimeError:
        has_raised = True
    assert has_raised


x = torch.randn(3, requires_grad=True)
test_is_not_differentiable(x)
unittest.TestCase().assertRaises(RuntimeError, lambda: (x > 0).float().sum().backward())
