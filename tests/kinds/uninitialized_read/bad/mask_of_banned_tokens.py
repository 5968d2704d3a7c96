import torch

results = []
scores = torch.ones(2, 4)
banned = scores.new_empty((2, 4), dtype=torch.bool)  # blamed by run
banned.scatter_(1, torch.tensor([[0], [2]]), True)
results.append(scores.masked_fill(banned, -9.0).softmax(1))
