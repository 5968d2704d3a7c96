import torch

results = []
mask = torch.empty(4, dtype=torch.bool)  # blamed by run
mask[:2] = True
results.append(torch.arange(4.0)[mask])
