import torch
from torch import nn


class Tracker:
    def __init__(self, boxes, keep):
        self.boxes = boxes[keep]
        self.boxes[:, 2:] += self.boxes[:, :2]
        self.age = torch.zeros(4)[keep]

    def tick(self):
        self.age += 1

    def drop(self, keep):
        self.age = self.age[keep]
        self.age.add_(1)

    def oldest(self):
        return self.age.max()


tracker = Tracker(torch.rand(4, 4), [0, 1, 3])
tracker.tick()
tracker.drop([0, 1])
masters = [p.detach().double() for p in nn.Linear(2, 2).parameters()]
for _ in range(2):
    for master in masters:
        master -= 0.1 * master
results = []
picked = torch.ones(4)[[0, 1]]
results.append(picked)
picked += 1
