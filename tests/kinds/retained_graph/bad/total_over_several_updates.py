#: exhaustive
import torch
from torch import nn

model = nn.Linear(3, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
total = 0
for step in range(12):
    loss = model(torch.randn(3)).square()
    loss.backward()
    total += loss  # blamed by run and check
    #> total += loss.detach()
    if step % 6 == 5:
        optimizer.step()
print(total.requires_grad)
