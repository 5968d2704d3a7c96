import torch

weights = [torch.ones(2, requires_grad=True)]
weights[0].square().sum().backward()
for w in weights: w -= 0.1 * w.grad  # blamed by run and check
#> for w in weights: w.data -= 0.1 * w.grad
print(weights)
