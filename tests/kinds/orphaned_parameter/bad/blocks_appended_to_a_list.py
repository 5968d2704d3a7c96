#: exhaustive
import torch
from torch import nn

class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.mix = nn.LayerNorm(4), nn.Linear(4, 4)
        nn.init.orthogonal_(self.mix.weight)

    def forward(self, x):
        return x + self.mix(self.norm(x))


class Tower(nn.Module):
    def __init__(self, depth):
        super().__init__()
        self.blocks = []
        #> self.blocks = nn.ModuleList()
        for _ in range(depth):
            self.blocks.append(Block())  # blamed by run and check

    def forward(self, x):
        for at in range(len(self.blocks)):
            x = self.blocks[at](x)
        return x


model = nn.Sequential(nn.Linear(4, 4), Tower(2))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for x in torch.randn(6, 5, 4):
    optimizer.zero_grad()
    loss = model(x).square().mean()
    loss.backward()
    optimizer.step()
    print(round(loss.item(), 4))
