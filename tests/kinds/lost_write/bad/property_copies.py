import torch


class Particles:
    def __init__(self):
        self.speed, self.alive = torch.ones(4), torch.tensor([True, False, True, True])

    @property
    def live_speed(self):
        return self.speed[self.alive]


particles = Particles()
particles.live_speed.mul_(0.5)  # blamed by run
#> particles.speed[particles.alive] *= 0.5
print(particles.speed)
#: fix leaves it
