import torch

momenta = 2 * [torch.zeros(2)]  # blamed by run and check
#> momenta = [torch.zeros(2) for _ in range(2)]
for momentum, grad in zip(momenta, torch.eye(2)):
    momentum.mul_(0.9).add_(grad)
print(momenta)
