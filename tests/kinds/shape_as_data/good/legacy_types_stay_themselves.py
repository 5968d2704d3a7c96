import numpy as np
import torch
from torch.autograd import Variable


class Sub(torch.Tensor):
    pass


kind = torch.FloatTensor
x = torch.FloatTensor([1, 2])
print(type(Sub(2, 3)), isinstance(x, torch.FloatTensor), kind is torch.FloatTensor, kind([1.0]), kind)
print(
    x.type(torch.LongTensor), torch.FloatTensor.dtype, isinstance(x, Variable), Variable(x), hasattr(torch, "nothing")
)
print(torch.cuda.FloatTensor, torch.LongTensor(np.arange(2)), torch.FloatTensor(x), torch.FloatTensor())
