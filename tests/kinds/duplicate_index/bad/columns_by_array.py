import numpy as np
import torch

image = torch.zeros(2, 5)
image[:, np.array([1, 1, 4])] -= 0.5  # blamed
