import torch
from torch import nn

net = nn.Linear(2, 4)
with torch.inference_mode():
#> with torch.no_grad():
    boxes = net(torch.ones(3, 2))
corners = boxes[:, :2]
boxes *= 640  # blamed by run and check
print(corners, boxes)
