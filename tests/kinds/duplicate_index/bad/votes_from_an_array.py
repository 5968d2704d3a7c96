import numpy as np
import torch

counts, seen = torch.zeros(3), np.array([0, 2, 2, -1])
counts[seen] = counts[seen] + 1  # blamed by run
#> counts += torch.tensor([1, 0, 3])
print(counts)
