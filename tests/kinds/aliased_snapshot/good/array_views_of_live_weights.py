import torch

weight = torch.ones(2, requires_grad=True)
optimizer = torch.optim.SGD([weight], lr=0.1)
before = weight.detach().numpy()
print(before)
shown = weight.detach().numpy()
for _ in range(4):
    optimizer.zero_grad()
    weight.sum().backward()
    optimizer.step()
    current = weight.detach().numpy()
    print(shown, current)
