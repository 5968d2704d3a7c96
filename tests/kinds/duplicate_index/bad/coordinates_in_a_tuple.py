import torch

occupancy, cells = torch.zeros(2, 2), torch.tensor([[0, 1], [1, 1], [0, 1]])
occupancy[tuple(cells.T)] += 1  # blamed by run
#> occupancy += torch.tensor([[0, 2], [0, 1]])
print(occupancy)
