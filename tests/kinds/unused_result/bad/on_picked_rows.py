import torch

boxes = torch.randn(3, 4) * 9
boxes[:, [0, 2]].clamp(min=0)  # blamed
print(boxes)
