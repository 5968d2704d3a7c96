import torch
import torch.nn as nn
import torch.nn.functional as F


class Decoder(nn.Module):
    def __init__(self, width, slots):
        super().__init__()
        self.qkv = nn.Linear(width, 3 * width)
        self.keys = torch.empty(2, slots, width)
        self.values = torch.empty(2, slots, width)
        self.used = 0

    def forward(self, x):
        q, k, v = self.qkv(x).chunk(3, -1)
        end = self.used + x.shape[1]
        self.keys[:, self.used : end] = k
        self.values.index_copy_(1, torch.arange(self.used, end), v)
        self.used = end
        return F.scaled_dot_product_attention(q, self.keys[:, :end], self.values[:, :end])


decoder = Decoder(4, 32)
with torch.inference_mode():
    token = decoder(torch.randn(2, 3, 4))[:, -1:]
    for _ in range(4):
        token = token + decoder(token)
print(token.flatten().tolist())
