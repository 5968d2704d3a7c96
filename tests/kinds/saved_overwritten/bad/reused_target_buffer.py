import torch
from torch import nn


class SmoothedLoss(nn.Module):
    def __init__(self, batch, classes, eps=0.1):
        super().__init__()
        self.eps = eps
        self.register_buffer("targets", torch.empty(batch, classes))

    def forward(self, logits, labels):
        self.targets.fill_(self.eps / logits.size(1))  # blamed by run and check
        self.targets[torch.arange(len(labels)), labels] += 1 - self.eps
        weighted = self.targets * logits.log_softmax(1)
        #> weighted = self.targets.clone() * logits.log_softmax(1)
        return -weighted.sum(1).mean()


model = nn.Linear(8, 5)
criterion = SmoothedLoss(6, 5)
x, labels = torch.randn(6, 8), torch.randint(5, (6,))
order = torch.randperm(6)
logits = model(0.7 * x + 0.3 * x[order])
loss = 0.7 * criterion(logits, labels)
loss += 0.3 * criterion(logits, labels[order])
loss.backward()
print([model.weight.grad.norm().item(), *model.bias.grad.tolist()])
