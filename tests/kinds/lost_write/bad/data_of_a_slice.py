import torch
from torch import nn

cell = nn.LSTMCell(1, 2)
cell.bias_ih[2:4].data = torch.ones(2)  # blamed by run and check
#> cell.bias_ih.data[2:4] = 1
print(cell.bias_ih)
