import torch
from torch import nn
from torch.nn import functional as F


class Tracker(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.GRUCell(4, 6)
        self.box = nn.Linear(6, 2)
        self.memory = torch.zeros(3, 6)

    def forward(self, frame):
        self.memory = self.cell(frame, self.memory)
        return self.box(self.memory)

    def cut_history(self):
        self.memory = self.memory.detach()


net = Tracker()
optimizer = torch.optim.SGD(net.parameters(), lr=0.1, momentum=0.9)
for clip in torch.randn(2, 4, 3, 4):
    for frame in clip:
        optimizer.zero_grad()
        loss = F.mse_loss(net(frame), frame[:, :2])
        loss.backward(retain_graph=True)
        optimizer.step()  # blamed by run and check
        #+ net.cut_history()
    net.cut_history()
print([p.sum().item() for p in net.parameters()])
#: fix leaves it
