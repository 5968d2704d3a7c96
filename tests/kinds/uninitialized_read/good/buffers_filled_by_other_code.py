import torch
from torch import nn

a, b, c = torch.empty(2), torch.empty(2), torch.empty(2)
eval("nn.init.ones_")(a)
b.numpy()[:] = 1
for i in range(2):
    c[i] = i
assert (a + b + c).isfinite().all()
class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.w = nn.Parameter(torch.empty(2))
    def forward(self, x):
        return x * self.w
first, second = Layer(), nn.Sequential(Layer())
first.load_state_dict({"w": a})
for module in second.modules():
    for p in module.parameters():
        nn.init.ones_(p)
assert (first(a) + second(a)).isfinite().all()
