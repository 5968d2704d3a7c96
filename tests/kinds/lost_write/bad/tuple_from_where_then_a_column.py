import torch

boxes = torch.ones(4, 3)
small = torch.where(torch.tensor([3, 9, 1, 8]) < 5)
boxes[small][:, 0] = 0  # blamed by run and check
#> boxes[[0, 2], 0] = 0
print(boxes)
