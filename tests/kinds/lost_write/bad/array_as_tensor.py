import numpy as np
import torch

table = np.ones((2, 3))
torch.as_tensor(table, dtype=torch.float32).mul_(2)  # blamed by run
#> table *= 2
print(table)
#: fix leaves it
