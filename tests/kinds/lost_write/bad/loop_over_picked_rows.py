import torch

boxes, keep = torch.ones(4, 2), torch.tensor([0, 3])
for box in boxes[keep]:
    box *= 2  # blamed by run and check
#+ boxes[keep] *= 2
print(boxes)
