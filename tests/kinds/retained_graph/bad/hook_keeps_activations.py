import torch
from torch import nn


def record(layer):
    seen = []

    def hook(module, inputs, output):
        seen.append(output.abs().mean())  # blamed by run
        #> seen.append(output.detach().abs().mean())

    layer.register_forward_hook(hook)
    return lambda: seen[0].requires_grad


model = nn.Linear(3, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
has_graph = record(model)
for _ in range(10):
    loss = model(torch.randn(4, 3)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(has_graph())
