import torch

def clear(t: torch.Tensor, i, scores):
    t[i].zero_()
    t[scores.argmax()].zero_()
    t[[slice(1), 0]].zero_()
