import numpy as np
import torch

image = np.ones((2, 3))
out = torch.Tensor(image.shape)  # blamed by run
#> out = torch.empty(image.shape)
out.zero_()
