import torch
from torch import nn

net = nn.Linear(2, 2)
for p in net.parameters():
    p.clamp_(-1, 1)  # blamed by run and check
    #> with torch.no_grad():
    #+     p.clamp_(-1, 1)
#: raises: in-place
