import torch

weight = torch.randn(3, requires_grad=True)
rates = weight.exp()
#> rates = weight.exp().clone()
with torch.no_grad():
    rates.clamp_(max=1)  # blamed by run and check
(rates * weight).sum().backward()
