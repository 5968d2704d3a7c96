import torch

scores = torch.ones(3, 2)
scores.sum(dim=1)  # blamed by run and check
#> scores = scores.sum(dim=1)
print(scores * 2)
