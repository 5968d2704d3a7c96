import torch

scores = torch.randn(4, 5)
chosen = scores[[0, 2]]
chosen[chosen < 0] = 0.0  # blamed by run and check
#+ scores[[0, 2]] = chosen
print(scores)
