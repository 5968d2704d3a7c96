import torch


def head(x):
    outputs = {}
    logits = x * 2
    outputs["raw"] = logits
    logits += 1  # hinted by run
    return logits.softmax(0), outputs["raw"].sum()


print(head(torch.rand(2)))
