import torch
from torch import nn


def token_loss(logits, labels):
    work = logits.float()
    peak = work.detach().amax(-1, keepdim=True)
    work -= peak  # blamed by run and check
    #> work = work - peak
    chosen = work.gather(-1, labels[..., None]).squeeze(-1)
    return work.exp().sum(-1).log() - chosen


def drift_penalty(logits):
    return logits.logsumexp(-1).square().mean()


lm = nn.Sequential(nn.Embedding(12, 8), nn.Linear(8, 12))
text = torch.randint(12, (3, 7))
logits = lm(text[:, :-1])
penalty = drift_penalty(logits)
losses = token_loss(logits, text[:, 1:])
losses[:, 0] = 0.0
(losses.mean() + 0.05 * penalty).backward()
print([p.grad.norm().item() for p in lm.parameters()])
