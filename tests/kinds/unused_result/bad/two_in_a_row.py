import torch

scores = torch.tensor([-1.0, 2.0])
scores.clamp(min=0)  # blamed by run and check
#> scores = scores.clamp(min=0)
scores.mul(2)  # blamed by run and check
#> scores = scores.mul(2)
print(scores)
