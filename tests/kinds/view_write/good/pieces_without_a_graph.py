import torch
from torch import nn

data = torch.ones(3, 4)
left, right = data.chunk(2, 1)
left *= 2
for row in data:
    row += 1
cell = nn.GRUCell(2, 2)
with torch.no_grad():
    for gate in cell.bias_ih.chunk(3):
        gate.fill_(1.0)
print(data, cell.bias_ih)
