import torch

values = torch.zeros(3)
for _ in range(10):
    previous = values  # blamed by run
    #> previous = values.clone()
    values.mul_(0.5).add_(1.0)
    if torch.allclose(values, previous):
        break
