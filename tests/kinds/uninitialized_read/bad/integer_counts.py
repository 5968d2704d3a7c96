import torch

counts = torch.LongTensor(3)  # blamed by run and check
#> counts = torch.zeros(3, dtype=torch.int64)
counts += torch.tensor([1, 0, 2])
#: fix leaves it
