import torch
from torch import nn

model = nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for x in torch.randn(3, 2, 2):
    optimizer.zero_grad()
    errors = torch.tensor([model(x[0]), model(x[1])], requires_grad=True)  # blamed by run and check
    #> errors = torch.cat([model(x[0]), model(x[1])])
    (errors * torch.arange(2.0)).sum().backward()
    optimizer.step()
