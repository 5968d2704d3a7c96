import torch
from torch import nn

model = nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for x in torch.randn(3, 2):
    output = model(x).detach()
    #> output = model(x)
    loss = torch.tensor(output, requires_grad=True)  # blamed by run and check
    #> loss = output
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
#: fix leaves it
