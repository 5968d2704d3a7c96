#: exhaustive
import torch
from torch import nn

actor, critic = nn.Linear(3, 2), nn.Linear(3, 1)
critic_optimizer = torch.optim.SGD(critic.parameters(), lr=0.01)
log_probs = []
for length in 10, 10, 9:
    for _ in range(length):
        critic_optimizer.zero_grad()
        state = torch.randn(3)
        log_probs.append(actor(state).log_softmax(0)[0])
        critic(state).square().sum().backward()
        critic_optimizer.step()
    if length == 10:  # the last episode is cut short
        torch.stack(log_probs).sum().backward()
        log_probs.clear()
