from torch import nn

for gate in nn.GRUCell(2, 2).bias_ih.chunk(3):
    gate.fill_(1.0)  # blamed
