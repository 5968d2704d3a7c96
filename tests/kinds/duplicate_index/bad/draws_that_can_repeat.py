import torch

uses, replayed = torch.zeros(40), torch.randint(40, (32,))
uses[replayed] += 1  # blamed by run  # hinted by check
#> uses += replayed.bincount(minlength=40)
print(uses)
