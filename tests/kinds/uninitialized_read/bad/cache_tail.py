import torch
import torch.nn as nn


class Cache:
    def __init__(self, slots, width):
        self.keys = torch.zeros(slots, width)
        self.values = torch.empty(slots, width)  # blamed by run
        #> self.values = torch.zeros(slots, width)
        self.used = 0

    def attend(self, query, key, value):
        self.keys[self.used] = key
        self.values[self.used] = value
        self.used += 1
        scores = self.keys @ query
        scores[self.used :] = float("-inf")
        return scores.softmax(0) @ self.values


project = nn.Linear(4, 12)
cache = Cache(16, 4)
token = torch.randn(4)
with torch.no_grad():
    for _ in range(5):
        token = token + cache.attend(*project(token).chunk(3))
results = []
results.append(token)
#: fix leaves it
