import torch
import torch.nn.functional as F

x = -torch.ones(2)
F.relu(x)  # blamed by run and check
#> x = F.relu(x)
print(x.sum() == -2)
