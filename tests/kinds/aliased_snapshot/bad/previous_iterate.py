import torch

x = torch.randn(6, 4)
for _ in range(3):
    previous = x  # blamed by run
    #> previous = x.clone()
    x *= 0.5
    change = (x - previous).norm()
print(change)
