import math

import torch

best_scores, best_points = torch.full((3,), math.inf), torch.zeros(3, 2)
points = torch.randn(3, 2, requires_grad=True)
optimizer = torch.optim.SGD([points], lr=0.1)
for _ in range(4):
    scores = points.square().sum(1)
    is_better = scores.detach() < best_scores
    best_scores[is_better] = scores.detach()[is_better]
    best_points[is_better] = points.detach()[is_better]
    best = scores.detach().min()
    best_ids = scores.detach().argsort()
    best_loss = scores.sum().detach()
    optimizer.zero_grad()
    scores.sum().backward()
    optimizer.step()
    print(best, best_ids, best_loss, best_points.sum())
