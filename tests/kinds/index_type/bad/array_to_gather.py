import numpy as np
import torch

x = torch.randn(6, 4)
print(torch.gather(x, dim=1, index=np.zeros((6, 1), int)))  # blamed by run and check
#> print(x[:, :1])
