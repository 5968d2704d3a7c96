import torch

rows, columns = torch.tensor([1, 1, 2, 2]), torch.tensor([0, 2, 0, 2])
visits = torch.zeros(3, 3)
visits[rows, columns] += 1
visits[rows, [0, 1, 1, 2]] -= 1
visits[torch.arange(3), torch.tensor([0, 0, 0])] += 1
corner = (0, 0)
visits[corner] += 1
print(visits)
