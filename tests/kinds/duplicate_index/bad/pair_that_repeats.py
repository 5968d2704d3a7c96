import torch

rows, columns = torch.tensor([1, 0, 1]), torch.tensor([2, 2, -1])
visits = torch.zeros(2, 3)
visits[rows, columns] += 1  # blamed by run and check
#> visits += torch.tensor([[0, 0, 1], [0, 0, 2]])
print(visits)
