import torch


def ban(scores, banned):
    scores[banned] = -1
    return scores


def centre(x):
    x -= x.mean()


def clip_(x):
    x.clamp_(max=0.1)
    return x.sum()


scores = torch.rand(4)
scores = ban(scores, [0])
centre(scores)
total = clip_(scores)
print(scores.tolist(), total.item())
