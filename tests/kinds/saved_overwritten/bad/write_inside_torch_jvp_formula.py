import torch
from torch import nn
from torch.autograd import forward_ad


def class_probs(layer, x):
    logits = layer(x)
    return logits.softmax(-1)  # blamed by run
    #> return logits.exp() / logits.exp().sum(-1, keepdim=True)


layer = nn.Linear(5, 3)
x, direction = torch.randn(4, 5), torch.randn(4, 5)
direction /= direction.norm(dim=1, keepdim=True)
with forward_ad.dual_level():
    probs, change = forward_ad.unpack_dual(class_probs(layer, forward_ad.make_dual(x, direction)))
loss = -probs[:, 0].log().mean()
loss += change.square().sum()
loss.backward()
print([p.grad.norm().item() for p in layer.parameters()])
#: fix leaves it
