import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


class Attention(nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.qkv = nn.Linear(dim, 3 * dim, bias=False)

    def forward(self, x, padding, special):
        q, k, v = self.qkv(x).chunk(3, -1)
        scores = q @ k.transpose(1, 2)
        scores.masked_fill_(padding[:, None, :], -1e4)
        probs = scores.softmax(-1).masked_fill(padding[:, :, None], 0.0)
        mixed = probs @ v
        probs[special] = 0.0  # blamed by run and check
        #> probs = probs.masked_fill(special[..., None], 0.0)
        self.shown = probs.detach()
        mixed += x
        return mixed


embed, layer = nn.Embedding(11, 6), Attention(6)
tokens = torch.tensor([[1, 4, 7, 9, 0], [1, 3, 5, 0, 0]])
out = checkpoint(layer, embed(tokens), tokens == 0, tokens == 1, use_reentrant=True)
out.square().mean().backward()
print([embed.weight.grad.norm().item(), layer.qkv.weight.grad.norm().item(), layer.shown.sum().item()])
