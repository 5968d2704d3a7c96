import torch


class Metric:
    def __init__(self):
        self.defaults = {}
        self.add_state("total", torch.zeros(()))

    def add_state(self, name, default):
        setattr(self, name, default)
        self.defaults[name] = default.clone()

    def update(self, x):
        self.total += x

    def reset(self):
        for name, default in self.defaults.items():
            setattr(self, name, default.detach().clone())


metric = Metric()
for _ in range(3):
    metric.update(1)
    print(metric.total)
    metric.reset()
