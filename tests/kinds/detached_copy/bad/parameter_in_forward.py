import torch
import torch.nn as nn
import torch.nn.functional as F


class Evolving(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.register_buffer("start", torch.randn(width, width))
        self.cell = nn.GRUCell(width, width)
        self.head = nn.Linear(width, 1)

    def forward(self, x):
        evolved = self.cell(self.start, self.start)
        self.kernel = nn.Parameter(evolved)  # blamed by run and check
        #> self.kernel = evolved
        return self.head((x @ self.kernel).relu_())


model = Evolving(4)
opt = torch.optim.SGD(model.parameters(), lr=0.1)
x, y = torch.randn(12, 4), torch.randn(12, 1)
for _ in range(4):
    opt.zero_grad()
    loss = F.mse_loss(model(x), y)
    loss.backward()
    opt.step()
print([loss.item(), *model.cell.bias_ih[-4:].tolist()])
