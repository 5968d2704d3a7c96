import numpy as np
import torch

result = torch.zeros(3).gather(0, np.arange(2))  # blamed by run and check
#> result = torch.zeros(3).gather(0, torch.arange(2))
print(result)
#: raises: gather
