import torch


class Simulation:
    def __init__(self):
        self.state = torch.zeros(4, 6)
        self.hands = self.state[:, [0, 3]]

    def push(self, force):
        self.hands[:] = force  # blamed by run
        #+ self.state[:, [0, 3]] = self.hands


simulation = Simulation()
simulation.push(2.0)
print(simulation.state)
#: fix leaves it
