import torch

boxes = torch.randn(3, 4) * 9
boxes[:, 0].clamp(min=0)  # blamed by run and check
#> boxes[:, 0].clamp_(min=0)
boxes[:, 1].clamp(min=0)  # blamed by run and check
#> boxes[:, 1].clamp_(min=0)
print(boxes)
