#: exhaustive
import torch
from torch import nn

checkpoint = nn.Linear(4, 2).state_dict()
model = nn.Linear(4, 2)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
#> pass
model.load_state_dict(checkpoint, assign=True)  # blamed by run
#+ optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for x in torch.randn(6, 5, 4):
    optimizer.zero_grad()
    loss = model(x).square().mean()
    loss.backward()
    optimizer.step()
    print(round(loss.item(), 4))
