#: fix leaves it
import torch


def loss_of(points, offset):
    points += offset  # blamed by run and check
    #> points = points + offset
    return points.square().sum()


mesh = torch.ones(3, requires_grad=True)
for _ in range(2):
    loss_of(mesh, torch.ones(3)).backward()
print(mesh, mesh.grad)
