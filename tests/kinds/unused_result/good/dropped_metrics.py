import torch
import torch.nn as nn
import torch.nn.functional as F


def evaluate(logits, y):
    confidence, guess = logits.softmax(1).max(1)
    hits = (guess == y).float().sum().mul_(100.0 / len(y))
    margin = logits.detach().clone()
    margin -= margin.mean(1, keepdim=True)
    return hits, confidence.mean(), margin


model = nn.Linear(4, 3)
opt = torch.optim.SGD(model.parameters(), lr=0.3)
x, y = torch.randn(16, 4), torch.randint(3, (16,))
seen = torch.zeros(3)
history = []
for _step in range(4):
    logits = model(x)
    fit, decay = F.cross_entropy(logits, y), 0.01 * model.weight.square().sum()
    history.append(torch.tensor([fit, decay]))
    accuracy, _, _ = evaluate(logits, y)
    seen += y.bincount(minlength=3)
    opt.zero_grad()
    (fit + decay).backward()
    opt.step()
print([*torch.stack(history).mean(0).tolist(), accuracy.item()])
