import torch

returns = torch.empty(5)  # blamed
for step in reversed(range(4)):
    returns[step] = 1.0 + 0.9 * returns[step + 1]
