import torch
from torch import nn

torch.manual_seed(0)
net = nn.Linear(4, 4)
x = torch.randn(6, 4)


def show(*tensors):
    flat = [torch.as_tensor(each).detach().float().flatten() for each in (*tensors, *net.parameters())]
    print(torch.cat(flat).tolist())


show(x[torch.tensor([1.0, 0, 0, 1, 1, 0])])  # blamed by run and check
