import torch

table = torch.zeros(4)
picked = table[[0, 1]]
picked.fill_(1)  # hinted by run and check
assert table.sum() == 0
