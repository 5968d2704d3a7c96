#: exhaustive
import torch
from torch import nn

class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Linear(4, 3), None

    def forward(self, x):
        x = self.body(x)
        if self.head is None:
            self.head = nn.Linear(x.shape[-1], 2)  # blamed by run
        return self.head(x)


model = Classifier()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for x in torch.randn(6, 5, 4):
    optimizer.zero_grad()
    loss = model(x).square().mean()
    loss.backward()
    optimizer.step()
    print(round(loss.item(), 4))
