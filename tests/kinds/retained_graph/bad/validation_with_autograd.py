import torch
from torch import nn

model = nn.Linear(3, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for _ in range(6):
    loss = model(torch.randn(4, 3)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
predictions = []
for x in torch.randn(10, 4, 3):
    predictions.append(model(x).sigmoid())  # hinted by run
print(torch.cat(predictions).shape)
