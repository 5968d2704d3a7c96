import torch

w = torch.ones(2, requires_grad=True)
try:
    w.mul_(2)  # blamed
except RuntimeError as error:
    print("failed:", error)
