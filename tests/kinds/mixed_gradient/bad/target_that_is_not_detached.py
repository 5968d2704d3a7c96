#: exhaustive
import torch
from torch import nn

actor, critic, target = nn.Linear(2, 2), nn.Linear(2, 1), nn.Linear(2, 1).requires_grad_(False)
actor_opt, critic_opt = torch.optim.SGD(actor.parameters(), lr=0.1), torch.optim.SGD(critic.parameters(), lr=0.1)
for state, action, next_state in torch.randn(4, 3, 5, 2):
    critic_opt.zero_grad()
    (critic(action) - target(actor(next_state))).square().mean().backward()
    actor_opt.zero_grad()
    (-critic(actor(state)).mean()).backward()
    #> (-critic(actor(state)).mean()).backward(inputs=list(actor.parameters()))
    actor_opt.step()
    critic_opt.step()  # blamed by run
