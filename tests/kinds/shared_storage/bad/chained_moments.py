import torch


class Moments:
    def __init__(self):
        self.mean = self.square = torch.zeros(2)  # blamed by run
        #> self.mean, self.square = torch.zeros(2), torch.zeros(2)

    def add(self, x):
        self.mean.lerp_(x, 0.1)
        self.square.lerp_(x * x, 0.01)


moments = Moments()
moments.add(torch.ones(2))
print(moments.mean, moments.square)
