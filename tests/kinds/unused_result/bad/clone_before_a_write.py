import torch

original = torch.ones(3)
scores = original
scores.clone()  # blamed by run and check
#> scores = scores.clone()
scores[0] = 0
print(original, scores)
