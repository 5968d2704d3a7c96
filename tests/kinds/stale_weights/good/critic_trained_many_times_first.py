import torch
from torch import nn
from torch.autograd import Variable

generator, critic = nn.Linear(2, 2), nn.Linear(2, 1)
g_step, c_step = torch.optim.SGD(generator.parameters(), lr=0.1), torch.optim.SGD(critic.parameters(), lr=0.1)
for _ in range(2):
    for _ in range(12):
        c_step.zero_grad()
        fake = Variable(generator(torch.randn(4, 2)))
        critic(fake).mean().backward()
        c_step.step()
    g_step.zero_grad()
    (-critic(generator(torch.randn(4, 2))).mean()).backward()
    g_step.step()
