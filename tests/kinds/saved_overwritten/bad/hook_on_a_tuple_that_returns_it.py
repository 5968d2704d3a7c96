import torch
from torch import nn


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.score = nn.Linear(4, 4)

    def forward(self, x):
        scores = self.score(x)
        return scores.tanh(), scores.softmax(-1)


def shift(module, inputs, outputs):
    hidden = outputs[0]
    hidden += 0.5  # blamed by run
    #> hidden = hidden + 0.5
    return outputs
    #> return hidden, outputs[1]


layer = Attention()
layer.register_forward_hook(shift)
mixed, weights = layer(torch.randn(3, 4))
(mixed * weights).sum().backward()
print(layer.score.weight.grad)
