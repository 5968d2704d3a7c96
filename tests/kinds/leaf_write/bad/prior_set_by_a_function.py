import math

import torch
from torch import nn


def favour_background(conv, classes):
    bias = conv.bias.view(2, -1)
    bias[:, 0] += math.log(1 / classes)  # blamed by run and check
    #> bias.data[:, 0] += math.log(1 / classes)
    conv.bias = nn.Parameter(bias.view(-1).detach())


head = nn.Conv2d(1, 4, 1)
favour_background(head, 8)
head(torch.ones(1, 1, 2, 2)).sum().backward()
