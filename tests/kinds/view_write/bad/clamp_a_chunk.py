import torch
from torch import nn


class Policy(nn.Module):
    def __init__(self, n_obs, n_act):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(n_obs, 12), nn.ReLU(inplace=True), nn.Linear(12, 2 * n_act))

    def forward(self, obs):
        centre, log_spread = self.body(obs).chunk(2, dim=1)
        log_spread.clamp_(-0.3, 0.2)  # blamed by run and check
        #> log_spread = log_spread.clamp(-0.3, 0.2)
        draw = centre + log_spread.exp() * torch.randn_like(centre)
        return draw.tanh(), log_spread.sum(1)


policy = Policy(5, 2)
action, entropy = policy(torch.randn(8, 5))
loss = (action - 0.5).square().mean()
loss -= 0.1 * entropy.mean()
loss.backward()
print([p.grad.norm().item() for p in policy.parameters()])
