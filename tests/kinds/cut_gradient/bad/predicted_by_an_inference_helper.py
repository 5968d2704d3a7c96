#: exhaustive
#: raises: does not require grad
import torch
import torch.nn.functional as F
from torch import nn


@torch.no_grad()  # blamed by run
def predict(model, x):
    return model(x).softmax(1)


model = nn.Linear(4, 2)
F.mse_loss(predict(model, torch.randn(8, 4)), torch.ones(8, 2)).backward()
