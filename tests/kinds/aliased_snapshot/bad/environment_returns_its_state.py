import torch


class Environment:
    def __init__(self):
        self.position = torch.zeros(2)

    def step(self):
        self.position += 1
        return self.position, 1.0


environment, transitions = Environment(), []
for _ in range(5):
    observation, reward = environment.step()
    transitions.append((observation, reward))  # blamed by run
    #> transitions.append((observation.clone(), reward))
observations, rewards = zip(*transitions, strict=False)
print(torch.stack(observations))
