import numpy as np
import torch

a = np.ones((3, 3))
a[1:] = a[:-1]
a += a.T
a[a[:, 0] > 0][:, 1] = 0
a[[0, 0]] += 1
a.clip(0, 1)
a.reshape(-1)
total = np.empty(3)
total += 1
print(a)
