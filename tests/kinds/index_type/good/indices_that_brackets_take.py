import numpy as np
import torch

x = torch.arange(12.0).view(3, 4)
print(x[[0, 2]], x[:, np.array([1, 3])], x[range(2)], x[x > 5], x[torch.tensor([1], dtype=torch.int32)])
