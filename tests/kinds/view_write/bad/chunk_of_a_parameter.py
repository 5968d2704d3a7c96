from torch import nn
#+ import torch

cell = nn.GRUCell(2, 2)
for gate in cell.bias_ih.chunk(3):
    gate.fill_(1.0)  # blamed by run
    #> with torch.no_grad():
    #+     gate.fill_(1.0)
