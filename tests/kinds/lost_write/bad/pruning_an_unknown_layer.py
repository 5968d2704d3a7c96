import torch
from torch import nn

def prune(layer):
    layer.weight.data[layer.weight.abs() < 9].zero_()  # blamed by run and check
    #> layer.weight.data[layer.weight.abs() < 9] = 0
net = nn.Linear(2, 2)
eval("prune")(net)
print(net.weight.all())
