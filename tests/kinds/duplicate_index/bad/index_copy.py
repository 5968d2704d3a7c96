import torch

memory = torch.zeros(4, 2)
memory.index_copy_(0, torch.tensor([1, 1]), torch.randn(2, 2))  # blamed by run
