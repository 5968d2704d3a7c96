import torch

zeros, weight = torch.zeros(2), torch.zeros(2, requires_grad=True)
pairs = [(zeros, zeros)] * 3  # blamed by run
weights = [weight] * 3  # blamed by run
for layer in range(3):
    pairs[layer][0].add_(1)
    weights[layer].data.add_(1)
print(pairs, weights)
