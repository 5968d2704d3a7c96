import torch

copied = torch.zeros(1, 5).scatter(1, torch.tensor([[1, 3, 1]]), torch.tensor([[0.2, 0.3, 0.5]]))  # blamed by run
