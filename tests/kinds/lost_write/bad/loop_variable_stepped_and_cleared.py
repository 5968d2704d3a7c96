import torch

weights = [torch.ones(2, requires_grad=True)]
for _ in range(2):
    weights[0].square().sum().backward()
    with torch.no_grad():
        for weight in weights:
            weight = weight - 0.1 * weight.grad  # blamed by run and check
            #> weight -= 0.1 * weight.grad
            weight.grad = None
print(weights)
