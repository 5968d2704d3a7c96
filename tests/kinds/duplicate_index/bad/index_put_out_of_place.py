import torch

grid = torch.zeros(3).index_put((torch.tensor([1, 1]),), torch.tensor([0.5, 0.25]))  # blamed by run
