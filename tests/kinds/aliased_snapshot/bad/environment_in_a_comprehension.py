import torch


class Environment:
    position = torch.zeros(2)

    def step(self):
        return self.position.add_(1)


environment = Environment()
path = [environment.step() for _ in range(5)]  # blamed by run
#> path = [environment.step().clone() for _ in range(5)]
print(torch.stack(path))
