import torch

torch.manual_seed(0)
visits = torch.zeros(1000)
visits[torch.randint(2, high=1000, size=(4,))] += 1  # hinted by check
print(visits.sum())
