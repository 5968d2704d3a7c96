import torch

states = [(torch.zeros(2), torch.zeros(2))] * 3  # blamed by run
#> states = [(torch.zeros(2), torch.zeros(2)) for _ in range(3)]
for layer in range(3):
    states[layer][0].add_(1)
print(states)
