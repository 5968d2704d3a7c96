import torch

scores = torch.tensor([2.0, 3.0, 1.0])
scores.sort(descending=True)  # blamed by run and check
#> scores = torch.tensor([3.0, 2.0, 1.0])
print(scores[0])
