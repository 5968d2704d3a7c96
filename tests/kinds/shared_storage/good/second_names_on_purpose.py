import torch


class DoubleBuffer:
    def __init__(self):
        self.front, self.back = torch.zeros(2), torch.zeros(2)
        self.current = self.front

    def step(self):
        self.current += 1
        self.front *= 0.5
        self.current = self.back if self.current is self.front else self.front


class Flat:
    def __init__(self):
        self.memory = torch.zeros(4)
        self.head, self.whole = self.memory[:2], self.memory.view(-1)

    def step(self):
        self.head += 1
        self.whole += 1
        self.memory *= 0.5


class Swapped:
    def __init__(self):
        self.a, self.b = torch.zeros(2), torch.ones(2)

    def step(self):
        self.a += 1
        self.a, self.b = self.b, self.a
        self.b += 1


for each in DoubleBuffer(), Flat(), Swapped():
    each.step()
    each.step()

entries = {"first": torch.zeros(2)}
entries["second"] = entries["first"]
entries["first"] += 1
assert entries["second"].sum() == 2
