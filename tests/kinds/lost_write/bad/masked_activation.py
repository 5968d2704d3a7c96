import torch
import torch.nn as nn
import torch.nn.functional as F


class MixedHead(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 8), nn.ReLU(inplace=True), nn.Linear(8, 3))
        self.register_buffer("bounded", torch.tensor([True, False, True]))

    def forward(self, x):
        out = self.body(x)
        out[:, self.bounded].sigmoid_()  # blamed by run and check
        #> out = torch.where(self.bounded, out.sigmoid(), out)
        return out


model = MixedHead()
opt = torch.optim.SGD(model.parameters(), lr=0.1)
x, y = torch.randn(16, 4), torch.rand(16, 3)
losses = []
for _ in range(4):
    opt.zero_grad()
    loss = F.mse_loss(model(x), y)
    loss.backward()
    opt.step()
    losses.append(loss.item())
print(losses)
