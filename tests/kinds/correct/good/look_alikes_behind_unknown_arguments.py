import torch

def tidy(frame, boxes, block, x):
    frame[frame["a"] > 0]["b"] = 1
    frame[["a", "b"]]["a"] = 1
    frame[1:] = frame[:-1]
    frame.add(1)
    frame.abs()
    frame.to("cpu")
    boxes.clamp(0, 1, inplace=True)
    block.relu(x)
    block.requires_grad_(False)
    block.half()
    return frame, boxes, block
