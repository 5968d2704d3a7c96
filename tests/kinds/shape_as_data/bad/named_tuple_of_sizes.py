import torch
from torch import nn


class Layer(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.weight = nn.Parameter(torch.Tensor((outputs, inputs)))  # blamed by run and check
        #> self.weight = nn.Parameter(torch.empty((outputs, inputs)))
        self.weight.data.uniform_(-0.1, 0.1)


print(Layer(3, 2).weight.shape)
