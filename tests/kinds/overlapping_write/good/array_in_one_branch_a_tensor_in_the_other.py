import numpy as np
import torch

def limit(x):
    if torch.is_tensor(x):
        x.clamp_(0, 1)
    else:
        x[1:] = x[:-1]
limit(np.ones(3))
