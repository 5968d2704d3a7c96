import torch
import torch.nn as nn


class CrossAttention(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.q = nn.Linear(width, width)
        self.kv = nn.Linear(width, 2 * width)

    def forward(self, text, context, has_context):
        k, v = self.kv(context).chunk(2, dim=-1)
        scores = self.q(text) @ k.transpose(1, 2)
        scores /= k.shape[-1] ** 0.5
        weights = scores.softmax(-1)
        weights.masked_fill(~has_context[..., None], 0.0)  # blamed by run and check
        #> weights = weights.masked_fill(~has_context[..., None], 0.0)
        return text + weights @ v


layer = CrossAttention(4)
text, context = torch.randn(2, 3, 4), torch.randn(2, 5, 4)
has_context = torch.tensor([[False, True, True], [False, False, True]])
out = layer(text, context, has_context)
out.square().mean().backward()
print([*out.sum(-1).flatten().tolist(), layer.q.weight.grad.norm().item()])
