import time

import torch
from torch import nn

model = nn.Linear(3, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
start = time.time()
model(torch.randn(4, 3)).sum().backward()
model.weight.grad.div(4)  # blamed by run and check
#> model.weight.grad.div_(4)
optimizer.step()
elapsed = time.time() - start
