import torch
from torch import nn
from torch.nn import functional as F

actor, critic = nn.Linear(2, 3), nn.Linear(2, 1)
optimizer = torch.optim.SGD([*actor.parameters(), *critic.parameters()], lr=0.1)
for states in torch.randn(4, 5, 2):
    values = [critic(state)[0] for state in states]
    log_probs = [actor(state).log_softmax(0)[0] for state in states]
    returns = torch.tensor([1.0 + 0.9 * value for value in values])
    advantages = torch.tensor([(target - value).item() for target, value in zip(returns, values, strict=False)])
    loss = -(torch.stack(log_probs) * advantages).sum() + F.mse_loss(torch.stack(values), returns)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
