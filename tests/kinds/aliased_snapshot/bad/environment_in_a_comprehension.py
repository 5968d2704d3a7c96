import torch


class Environment:
    position = torch.zeros(2)

    def step(self):
        return self.position.add_(1)


environment = Environment()
path = [environment.step() for _ in range(5)]  # blamed
print(torch.stack(path))
