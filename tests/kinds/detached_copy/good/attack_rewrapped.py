import torch
from torch import nn
from torch.autograd import Variable

model, x = nn.Linear(3, 2), torch.rand(3)
attack = Variable(x.clone(), requires_grad=True)
for _ in range(5):
    model(attack)[0].backward()
    change = (attack + 0.1 * attack.grad.sign() - x).clamp(-0.2, 0.2)
    attack = Variable(x + change, requires_grad=True)
