import torch
from torch import nn
from torch.nn import functional as F


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(10, 6), nn.Embedding(5, 6)
        self.adapter = nn.Linear(6, 2)

    def forward(self, ids):
        h = self.words(ids)
        h += self.places(torch.arange(ids.size(1)))  # blamed by run
        #> h = h + self.places(torch.arange(ids.size(1)))
        return self.adapter(h.tanh()).mean(1)


def track_output(module, args, output):
    output.requires_grad_(True)


model = Encoder()
model.words.requires_grad_(False)
model.places.requires_grad_(False)
model.words.register_forward_hook(track_output)
ids, labels = torch.randint(10, (4, 5)), torch.tensor([0, 1, 1, 0])
F.cross_entropy(model(ids), labels).backward()
print([p.grad.norm().item() for p in model.adapter.parameters()])
