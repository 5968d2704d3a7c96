import torch
from torch import nn

layer = nn.Linear(2, 2)
picture = layer.weight.detach().float()
picture -= picture.min()  # hinted by run
print(picture.tolist(), layer(torch.ones(2)).tolist())
