import torch

x = torch.ones(3)
for step in range(3):
    at, y = step, x  # blamed by run
    #> at, y = step, x.clone()
    x *= 0.5
    print(at, (x - y).norm())
