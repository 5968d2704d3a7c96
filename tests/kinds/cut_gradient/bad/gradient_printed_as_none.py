#: exhaustive
import numpy as np
import torch

angle, length = torch.tensor(0.5, requires_grad=True), torch.tensor(2.0, requires_grad=True)
height = length * torch.tensor(np.sin(angle.item()))  # hinted by run
height.square().backward()
print(length.grad, angle.grad)
