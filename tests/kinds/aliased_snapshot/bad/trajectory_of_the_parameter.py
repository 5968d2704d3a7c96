import torch

point = torch.ones(2, requires_grad=True)
optimizer = torch.optim.SGD([point], lr=0.1)
path = []
for _ in range(5):
    optimizer.zero_grad()
    point.square().sum().backward()
    optimizer.step()
    path.append(point)  # blamed by run and check
    #> path.append(point.detach().clone())
print(torch.stack(path))
