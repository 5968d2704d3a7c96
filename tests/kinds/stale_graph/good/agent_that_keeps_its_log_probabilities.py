import torch
from torch import nn

class Agent:
    def __init__(self):
        self.net, self.kept, self.table = nn.Linear(2, 1), [], {}
    def learn(self):
        (torch.cat(self.kept).sum() + sum(self.table.values())).backward()
        self.kept.clear()
        self.table.clear()
agent = Agent()
for step in range(3):
    agent.kept.append(agent.net(torch.ones(2)).exp())
    agent.table[step] = agent.net(torch.ones(2)).exp()
    agent.learn()
