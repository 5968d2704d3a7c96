import torch


class Counts:
    def __init__(self):
        self.blank = {"hits": torch.zeros(())}
        self.reset()

    def reset(self):
        self.counts = self.blank  # blamed by run
        #> self.counts = {name: count.clone() for name, count in self.blank.items()}

    def update(self):
        self.counts["hits"] += 1


counts = Counts()
counts.update()
counts.reset()
print(counts.counts)
#: fix leaves it
