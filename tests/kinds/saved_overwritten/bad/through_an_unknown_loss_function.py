import torch
from torch import nn

criterion = eval("nn.MSELoss()")
y = nn.Linear(3, 3)(torch.randn(3)).tanh()
loss = criterion(y, torch.zeros(3))
y.detach().zero_()  # blamed by run and check
#> y = torch.zeros(3)
loss.backward()
print(y.tolist())
#: raises: modified by an inplace operation
