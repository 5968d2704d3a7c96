import torch

def clear(buffers, step):
    buffers[step > 0].zero_()
    buffers[len(buffers) > 1].zero_()
pair = [torch.ones(1), torch.ones(1)]
eval("clear")(pair, 0)
assert sum(pair) == 0
