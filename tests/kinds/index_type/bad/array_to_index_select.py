import numpy as np
import torch

torch.index_select(torch.randn(3, 2), 0, np.array([0, 2]))  # blamed
