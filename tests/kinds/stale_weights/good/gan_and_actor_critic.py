import copy

import torch
from torch import nn
from torch.autograd import Variable
from torch.nn import functional as F

generator, critic = nn.Linear(2, 2), nn.Sequential(nn.Linear(2, 4), nn.LeakyReLU(0.2, True), nn.Linear(4, 1))
target = copy.deepcopy(critic)
g_step, c_step = torch.optim.Adam(generator.parameters()), torch.optim.RMSprop(critic.parameters())
label, noise = torch.empty(4, 1), torch.FloatTensor(4, 2)
for _ in range(12):
    noise.resize_(4, 2).normal_()
    fake = generator(Variable(noise))
    label.fill_(0)
    c_step.zero_grad()
    F.binary_cross_entropy_with_logits(critic(Variable(fake.data)), label).backward()
    mixed = Variable(0.5 * fake, requires_grad=True)
    (slope,) = torch.autograd.grad(critic(mixed).sum(), mixed, create_graph=True)
    (slope.norm(dim=1) - 1).square().mean().backward()
    c_step.step()
    for p, q in zip(critic.parameters(), target.parameters(), strict=False):
        p.data.clamp_(-0.1, 0.1)
        q.data.copy_(0.9 * q.data + 0.1 * p)
    g_step.zero_grad()
    (-critic(fake).mean() - target(fake).mean()).backward()
    g_step.step()
