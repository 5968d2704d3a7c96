import torch

scores = torch.randn(2, 3)
scores.max(dim=1)  # blamed by run and check
print(scores)
