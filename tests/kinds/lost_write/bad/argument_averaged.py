import torch


def update(average, value):
    """Moves the average towards the value."""
    average = 0.9 * average + 0.1 * value  # blamed by run and check
    #> average.mul_(0.9).add_(0.1 * value)


running = torch.zeros(2)
update(running, torch.ones(2))
print(running)
