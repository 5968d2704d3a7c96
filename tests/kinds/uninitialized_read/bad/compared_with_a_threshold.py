import torch

best = torch.empty(3)  # blamed by run and check
results = []
results.append(torch.maximum(best, torch.ones(3)))
