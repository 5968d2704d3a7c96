import torch


class Robot:
    def __init__(self):
        self.position = torch.zeros(2)

    def step(self, action):
        self.last_position = self.position  # blamed by run  # hinted by check
        #> self.last_position = self.position.clone()
        self.position += action

    def speed(self):
        return (self.position - self.last_position).norm()


robot = Robot()
for _ in range(3):
    robot.step(torch.ones(2))
    print(robot.speed())
