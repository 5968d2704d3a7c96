import torch

x = torch.randn(6, 4)
def halved(t):
    t.mul(0.5)  # blamed by run and check
    return t
print(halved(x) + x)
