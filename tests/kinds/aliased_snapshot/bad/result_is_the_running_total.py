import torch


class Meter:
    def __init__(self):
        self.total = torch.zeros(())

    def update(self, x):
        self.total += x

    def result(self):
        return self.total


meter, history = Meter(), []
for x in range(5):
    meter.update(x)
    history.append(meter.result())  # blamed by run and check
    #> history.append(meter.result().clone())
print(history)
