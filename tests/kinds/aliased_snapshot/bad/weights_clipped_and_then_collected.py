import torch
from torch import nn

model, history = nn.Linear(2, 1), []
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(5):
    optimizer.zero_grad()
    model(torch.ones(2)).sum().backward()
    optimizer.step()
    weight = model.weight.data
    weight.clamp_(-1, 1)
    history.append(weight)  # blamed by run and check
    #> history.append(weight.clone())
print(torch.stack(history))
