import torch

results = []
mask = torch.empty(4, dtype=torch.bool)  # blamed by run and check
results.append(torch.arange(4.0)[mask])
