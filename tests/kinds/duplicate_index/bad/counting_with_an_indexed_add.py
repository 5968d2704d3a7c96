import torch

counts = torch.zeros(3)
counts[torch.randint(3, (10,))] += 1  # blamed by run and check
#> counts += torch.randint(3, (10,)).bincount(minlength=3)
print(counts.sum() < 10)
