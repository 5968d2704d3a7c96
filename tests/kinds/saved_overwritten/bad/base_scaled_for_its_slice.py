import torch

logits = torch.randn(2, 4, requires_grad=True)
boxes = logits.sigmoid()
#> boxes = logits.sigmoid().clone()
centres = boxes[:, :2]
boxes *= 2  # blamed by run and check
(centres.sum() + boxes.sum()).backward()
#: fix leaves it
