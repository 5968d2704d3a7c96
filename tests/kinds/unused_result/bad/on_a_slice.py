import torch

boxes = torch.randn(3, 4) * 9
boxes[:, 0].clamp(min=0)  # blamed
boxes[:, 1].clamp(min=0)  # blamed
print(boxes)
