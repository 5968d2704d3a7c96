import types

import torch

gates = types.SimpleNamespace()
w = torch.ones(4, requires_grad=True)
h = w * 2
gates.keep, gates.forget = h.chunk(2)
#> gates.keep, gates.forget = h[:2], h[2:]
gates.forget += 1  # blamed by run and check
h.square().sum().backward()
