import torch
from torch import nn
from torch.nn import functional as F


def evaluate(model, batches):
    model.eval()
    total, correct = 0.0, 0
    with torch.inference_mode():
        for x, y in batches:
            logits = model(x)
            total += F.cross_entropy(logits, y)
            correct += (logits.argmax(1) == y).sum().item()
    total /= len(batches)  # blamed by run and check
    #> total = total / len(batches)
    correct /= sum(len(y) for _, y in batches)
    return total, correct


model = nn.Sequential(nn.Linear(6, 8), nn.ReLU(inplace=True), nn.Linear(8, 3))
batches = [(torch.randn(5, 6), torch.randint(3, (5,))) for _ in range(4)]
loss, accuracy = evaluate(model, batches)
print([loss.item(), accuracy])
