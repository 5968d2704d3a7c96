import torch

log_scale = torch.zeros(2, requires_grad=True)
scale = log_scale.exp()  # blamed by run and check
for x in torch.randn(2, 2):
    (x * scale).sum().backward()
    #> (x * log_scale.exp()).sum().backward()
#: fix leaves it
