import torch

boxes = torch.randn(3, 4) * 9
boxes[:, [0, 2]].clamp(min=0)  # blamed by run and check
#> boxes[:, [0, 2]] = boxes[:, [0, 2]].clamp(min=0)
print(boxes)
