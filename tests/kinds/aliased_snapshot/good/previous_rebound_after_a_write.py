import torch

x = torch.ones(3)
previous = x
for step in range(5):
    print((x - previous).norm())
    x = x * 0.5
    x.clamp_(min=0.1)
    if step % 2:
        previous = x
