import torch

points = torch.rand(3, 2)
first = points[:, 0]
points[:, 0] = points[:, 1]  # hinted by run
points[:, 1] = first
print(points.tolist())
