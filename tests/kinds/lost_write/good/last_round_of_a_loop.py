import torch

state, active = torch.ones(4, 2), torch.tensor([0, 1, 3])
for step in range(3):
    print(state.sum())
    state = state[active[: 3 - step] % len(state)]
    state += 1


def decode(boxes, keep):
    boxes = boxes[keep]
    boxes[:, 0] *= 2
    return boxes, len(boxes)


_, count = decode(torch.ones(4, 2), [0, 1])
