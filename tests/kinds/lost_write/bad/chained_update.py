import torch

boxes = torch.ones(4, 4)
flipped = torch.tensor([True, False, True, False])
boxes[flipped][:, 0] += 5  # blamed by run and check
#> boxes[flipped, 0] += 5
print(boxes)
