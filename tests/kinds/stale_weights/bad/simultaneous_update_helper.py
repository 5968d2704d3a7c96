import torch
from torch import nn
from torch.nn import functional as F


class Inpainter:
    def __init__(self):
        self.filler = nn.Conv1d(1, 1, 5, padding=2)
        self.critic = nn.Sequential(nn.Conv1d(1, 4, 3), nn.LeakyReLU(0.2, inplace=True), nn.Conv1d(4, 1, 3))
        self.filler_opt = torch.optim.SGD(self.filler.parameters(), lr=0.2)
        self.critic_opt = torch.optim.SGD(self.critic.parameters(), lr=0.2)

    def losses(self, whole):
        holed = whole.clone()
        holed[..., 5:8] = 0.0
        filled = self.filler(holed)
        critic_loss = F.softplus(-self.critic(whole)).mean() + F.softplus(self.critic(filled.detach())).mean()
        filler_loss = F.softplus(-self.critic(filled)).mean()
        filler_loss += F.mse_loss(filled, whole)
        return filler_loss, critic_loss

    def update(self, filler_loss, critic_loss):
        self.filler_opt.zero_grad()
        self.critic_opt.zero_grad()
        critic_loss.backward()
        self.critic_opt.step()  # blamed by run and check
        filler_loss.backward()
        self.filler_opt.step()


model = Inpainter()
for _ in range(3):
    model.update(*model.losses(torch.randn(4, 1, 14)))
print([p.sum().item() for p in [*model.filler.parameters(), *model.critic.parameters()]])
