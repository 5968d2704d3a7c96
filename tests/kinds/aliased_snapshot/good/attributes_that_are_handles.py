import torch


class Pooled:
    def __init__(self):
        self.pool = torch.zeros(2)
        self.total = self.pool

    def begin(self):
        self.total = self.pool
        self.total.zero_()

    def add(self, x):
        self.total += x


class TwoAccounts:
    def __init__(self):
        self.train, self.test = torch.zeros(2), torch.zeros(2)
        self.total = self.train

    def begin(self):
        self.total = self.test

    def add(self, x):
        self.total += x

    def report(self):
        return self.train, self.test


class Filled:
    def begin(self):
        table = torch.zeros(2)
        self.table = table
        table[0] = 1.0
        print(table)

    def add(self, x):
        scaled = x * 2
        self.scaled = scaled
        scaled.clamp_(max=1)
        self.before = x
        x = x + self.table
        x += self.scaled + self.before
        return x


for each in Pooled(), TwoAccounts(), Filled():
    for _ in range(2):
        each.begin()
        each.add(torch.ones(2))
