import torch


class Counter:
    def __init__(self, shared):
        self.shared = shared
        self.shared += 1


shared, workers, log = torch.zeros(()), [], []
for _ in range(6):
    workers.append(Counter(shared))
    log.append(shared.item())
print(log)
