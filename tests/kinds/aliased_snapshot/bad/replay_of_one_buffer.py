import collections

import torch


class Replay:
    def __init__(self):
        self.items = collections.deque(maxlen=100)

    def push(self, state, reward):
        self.items.append((state, reward))


replay, state = Replay(), torch.zeros(2)
for _ in range(6):
    state.add_(torch.randn(2))
    replay.push(state, 1.0)  # blamed by run
    #> replay.push(state.clone(), 1.0)
states, rewards = zip(*replay.items, strict=False)
print(torch.stack(states))
