import numpy as np
import torch

image = torch.zeros(2, 5)
image[:, np.array([1, 1, 4])] -= 0.5  # blamed by run
#> image -= torch.tensor([0, 1, 0, 0, 0.5])
