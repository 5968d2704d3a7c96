import torch
from torch import nn
from torch.nn import functional as F

VOCAB = {word: i for i, word in enumerate(["stable", "pulse", "fever", "high", "low", "resting"])}


def encode(note):
    return [VOCAB[word] for word in note.split()]


class NoteModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(len(VOCAB), 4)
        self.risk = nn.Linear(4, 1)

    def forward(self, ids):
        vectors = self.words(ids)  # blamed by run and check
        #> vectors = self.words(torch.tensor(ids))
        return self.risk(vectors.mean(0))


model = NoteModel()
for note, outcome in [("high fever low pulse", 1.0), ("stable resting pulse", 0.0)]:
    logit = model(encode(note))
    F.binary_cross_entropy_with_logits(logit, torch.tensor([outcome])).backward()
print([p.grad.norm().item() for p in model.parameters()])
