import torch
from torch import nn

model = nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for x in torch.randn(3, 2):
    loss = torch.tensor(model(x).sum(), dtype=torch.float64, requires_grad=True)  # blamed by run and check
    #> loss = model(x).sum().double()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(loss.dtype)
