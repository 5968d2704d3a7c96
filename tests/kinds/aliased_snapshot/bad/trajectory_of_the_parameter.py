import torch

point = torch.ones(2, requires_grad=True)
optimizer = torch.optim.SGD([point], lr=0.1)
path = []
for _ in range(5):
    point.square().sum().backward()
    optimizer.step()
    path.append(point)  # blamed
print(torch.stack(path))
