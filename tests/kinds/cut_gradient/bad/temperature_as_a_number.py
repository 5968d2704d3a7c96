#: exhaustive
import torch
import torch.nn.functional as F
from torch import nn

model, temperature = nn.Linear(4, 3), nn.Parameter(torch.tensor(2.0))
optimizer = torch.optim.SGD([*model.parameters(), temperature], lr=0.1)
for x in torch.randn(5, 8, 4):
    optimizer.zero_grad()
    loss = F.cross_entropy(model(x) / temperature.item(), x[:, :3].argmax(1))  # blamed by run
    #> loss = F.cross_entropy(model(x) / temperature, x[:, :3].argmax(1))
    loss.backward()
    optimizer.step()
