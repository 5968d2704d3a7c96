import torch

bank = torch.ones(6, 3)
ids, features = torch.tensor([1, 4]), torch.randn(2, 3)
rows = bank[ids]
rows.copy_(0.9 * rows + 0.1 * features)  # blamed by run and check
#+ bank[ids] = rows
print(bank)
