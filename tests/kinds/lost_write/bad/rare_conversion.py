import torch

counts = torch.ones(3)
counts.short().add_(1)  # blamed by run and check
print(counts)
