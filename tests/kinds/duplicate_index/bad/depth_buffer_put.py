import torch

SIDE, FAR = 4, 10.0


def render_depth(points):
    cell = points[:, :2].mul(SIDE).long().clamp_(0, SIDE - 1)
    pixel = cell[:, 1] * SIDE + cell[:, 0]
    depth = torch.full((SIDE, SIDE), FAR)
    depth.put_(pixel, points[:, 2])  # blamed by run
    return depth


cloud = torch.rand(40, 3)
cloud[:, 2].mul_(5.0).add_(1.0)
image = render_depth(cloud)
print(image.flatten().tolist())
