import torch

scores = torch.randn(3, 3)
padding, future = torch.tensor([False, False, True]), torch.ones(3, 3).triu(1).bool()
scores.masked_fill(padding, -1e9)  # blamed by run and check
#> scores = scores.masked_fill(padding, -1e9)
scores = scores.masked_fill(future, -1e9)
print(scores.softmax(1))
