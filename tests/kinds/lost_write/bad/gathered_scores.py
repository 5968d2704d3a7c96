import torch

scores, labels = torch.ones(3, 4), torch.tensor([[0], [3], [1]])
scores.gather(dim=1, index=labels).sub_(0.5)  # blamed by run
#> scores[torch.arange(3), labels[:, 0]] -= 0.5
print(scores)
