import torch
import torch.nn as nn


class PointEnv:
    def __init__(self, count):
        self.obs = torch.randn(count, 2)

    def observe(self):
        return self.obs

    def step(self, action):
        self.obs.add_(action, alpha=0.5)
        return -self.obs.norm(dim=1)


env, policy = PointEnv(3), nn.Linear(2, 2)
seen, rewards = [], []
with torch.no_grad():
    for _ in range(5):
        obs = env.observe()
        action = policy(obs).tanh_()
        seen.append(obs)  # blamed by run and check
        #> seen.append(obs.clone())
        rewards.append(env.step(action))
states = torch.stack(seen)
print([*states.mean((1, 2)).tolist(), torch.stack(rewards).mean().item()])
