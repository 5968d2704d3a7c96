import torch
import torch.nn as nn


class Confusion:
    def __init__(self, classes):
        self.counts = torch.zeros(classes, classes, dtype=torch.long)

    def update(self, logits, labels):
        guesses = logits.argmax(1)
        self.counts[labels, guesses] += 1  # blamed by run and check
        #> for label, guess in zip(labels, guesses):
        #+     self.counts[label, guess] += 1


model = nn.Linear(5, 3)
meter = Confusion(3)
with torch.no_grad():
    for _ in range(3):
        x, labels = torch.randn(20, 5), torch.randint(3, (20,))
        meter.update(model(x), labels)
print(meter.counts.flatten().float().tolist())
