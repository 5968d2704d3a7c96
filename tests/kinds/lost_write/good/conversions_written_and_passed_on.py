import torch
from torch import nn


def rms_norm(x, weight):
    wide = x.float()
    wide *= wide.pow(2).mean(-1, keepdim=True).rsqrt()
    return weight * wide.to(x.dtype)


def to_bytes(image):
    return image.flatten(1).mul(255).add_(0.5).clamp_(0, 255).to(torch.uint8)


def accuracy(hits):
    return hits.t().reshape(-1).float().sum(0, keepdim=True).mul_(100)


class Attention(nn.Module):
    def forward(self, x, mask):
        scores = x.transpose(0, 1).contiguous()
        scores.masked_fill_(mask, 0.0)
        self.scores = scores
        return x


x = torch.ones(2, 2).bfloat16()
rms_norm(x, torch.ones(2))
to_bytes(torch.rand(2, 2, 2).permute(2, 0, 1))
accuracy(x > 0)
Attention()(x, torch.eye(2).bool())
