import numpy as np
import torch

result = torch.index_select(torch.randn(3, 2), 0, np.array([0, 2]))  # blamed by run and check
#> result = torch.index_select(torch.randn(3, 2), 0, torch.tensor([0, 2]))
print(result)
