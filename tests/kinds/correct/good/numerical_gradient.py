import torch

x = torch.randn(2, 3, dtype=torch.float64)
flat, slopes = x.view(-1), torch.empty(6, dtype=torch.float64)
for at in range(6):
    old = flat[at].item()
    flat[at] = old + 1e-6
    above = x.sin().sum()
    flat[at] = old - 1e-6
    slopes[at] = (above - x.sin().sum()) / 2e-6
    flat[at] = old
assert torch.allclose(slopes, x.cos().flatten())
assert torch.autograd.gradcheck(torch.sin, x.requires_grad_())
