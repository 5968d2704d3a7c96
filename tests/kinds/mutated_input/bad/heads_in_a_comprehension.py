import torch
import torch.nn.functional as F


def head(h):
    return F.leaky_relu(h, 0.5, inplace=True).sum().item()  # blamed by run
    #> return F.leaky_relu(h, 0.5, inplace=False).sum().item()


def run_heads(h):
    return [head(h) for _ in range(2)]


print(run_heads(torch.tensor([-1.0, 2.0])))
