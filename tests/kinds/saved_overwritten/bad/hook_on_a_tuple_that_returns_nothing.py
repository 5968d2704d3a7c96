import torch
from torch import nn


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.score = nn.Linear(4, 4)

    def forward(self, x):
        scores = self.score(x)
        return scores.tanh(), scores.softmax(-1)


def knock_out(module, inputs, outputs):
    outputs[1][:, 0] = 0  # blamed by run
    #> return outputs[0], outputs[1] * (torch.arange(4) > 0)


layer = Attention()
layer.register_forward_hook(knock_out)
mixed, weights = layer(torch.randn(3, 4))
(mixed * weights).sum().backward()
print(layer.score.weight.grad)
