import torch
from torch.nn import functional as F

points = torch.randn(4, 2)
fixed = points.detach()
for _ in range(4):
    points.add_(0.1)
    distances = torch.cdist(points, points) + (points[:, None] - fixed[None]).norm(dim=-1)
    same = points == points
    both = torch.stack([points, points, points])
    tiled = torch.cat([points] * 3)
    print(F.cosine_similarity(points, points).sum(), distances.sum(), (points - points.detach()).sum())
