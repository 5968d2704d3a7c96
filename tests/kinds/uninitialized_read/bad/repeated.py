import torch

token = torch.empty(1, 3)  # blamed by run
results = []
results.append(token.repeat(4, 1) + 1)
