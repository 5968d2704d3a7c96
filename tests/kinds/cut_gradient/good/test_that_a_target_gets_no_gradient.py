#: exhaustive
import torch
import torch.nn.functional as F

x, y = torch.randn(3, requires_grad=True), torch.randn(3, requires_grad=True)
F.mse_loss(x, (2 * y).detach()).backward()
assert y.grad is None
