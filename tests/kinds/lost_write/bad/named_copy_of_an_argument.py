import torch

def clear(t: torch.Tensor):
    rows = t[torch.arange(2)]
    rows.zero_()  # blamed by run and check
    #+ t[:2] = rows
t = torch.ones(3)
clear(t)
print(t.sum() == 3)
