import torch

bank = torch.ones(6, 3)
rows = bank[torch.tensor([1, 4])]
rows += torch.randn(2, 3)  # blamed by run and check
rows /= rows.norm(dim=1, keepdim=True)
#+ bank[[1, 4]] = rows
print(bank)
