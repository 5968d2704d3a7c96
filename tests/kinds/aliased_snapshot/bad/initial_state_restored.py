import torch


class Environment:
    def __init__(self):
        self.state = torch.zeros(2)
        self.initial_state = self.state  # blamed by run
        #> self.initial_state = self.state.clone()

    def step(self):
        self.state += 1

    def reset(self):
        self.state.copy_(self.initial_state)


environment = Environment()
environment.step()
environment.reset()
print(environment.state)
