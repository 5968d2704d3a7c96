import numpy as np
import torch

image = np.ones((2, 3))
out = torch.Tensor(image.shape)  # blamed
out.zero_()
