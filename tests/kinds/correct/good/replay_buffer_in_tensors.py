import torch
from torch import nn


class Replay:
    def __init__(self, size):
        self.states, self.rewards = torch.empty(size, 2), torch.empty(size)
        self.priority, self.at = torch.zeros(size), 0

    def add(self, state, reward):
        self.states[self.at].copy_(state)
        self.rewards[self.at], self.priority[self.at] = reward, 1.0
        self.at += 1

    def push(self, state):
        self.add(state, 0.0)

    def sample(self, count):
        ids = torch.multinomial(self.priority, count, replacement=True)
        return ids, self.states[ids], self.rewards.index_select(0, ids)


replay, state, model = Replay(32), torch.zeros(2), nn.Linear(2, 1)
for _ in range(8):
    state += torch.randn(2)
    replay.push(state)
    ids, states, rewards = replay.sample(6)
    states /= 10
    errors = model(states).squeeze(1) - rewards
    errors.square().mean().backward()
    replay.priority[ids] = errors.detach().abs() + 0.1
