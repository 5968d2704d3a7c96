import torch
from torch import nn
from torch.nn import functional as F

target = torch.FloatTensor(3, 1)  # blamed by run and check
F.smooth_l1_loss(nn.Linear(2, 1)(torch.ones(3, 2)), target).backward()
