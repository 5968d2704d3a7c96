import torch
from torch import nn

class Stack(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = [nn.Linear(4, 4), nn.Linear(4, 4)]
        for at, layer in enumerate(self.layers):
            self.add_module(f"layer{at}", layer)
        self.tail = [nn.Linear(4, 4), nn.Linear(4, 1)]
        self.sequence = nn.Sequential(*self.tail)

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return self.sequence(x)


model = Stack()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for x in torch.randn(6, 5, 4):
    optimizer.zero_grad()
    loss = model(x).square().mean()
    loss.backward()
    optimizer.step()
    print(round(loss.item(), 4))
