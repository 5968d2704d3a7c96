import torch
from torch import nn

rnn, cut = nn.GRU(2, 3), eval("torch.Tensor.detach")
def repackage(h):
    return h.detach() if isinstance(h, torch.Tensor) else tuple(repackage(v) for v in h)
a = b = c = torch.zeros(1, 1, 3)
d = None
for chunk in torch.randn(3, 4, 1, 2):
    if d is not None:
        d = d.detach()
    (_, a), (_, b), (_, c), (_, d) = rnn(chunk, cut(a)), rnn(chunk, repackage(b)), rnn(chunk, c), rnn(chunk, d)
    (a + b + c + d).sum().backward()
    c.detach_()
