import torch

results = []
counts = torch.empty(3)  # blamed by run
counts[0] = 1.0
results.append(counts[2].item())
row = torch.empty(3)  # hinted by run
row[:2] = 1.0
results.append(row.tolist())
