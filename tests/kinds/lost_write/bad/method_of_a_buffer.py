import torch


class Replay:
    def __init__(self):
        self.priority = torch.ones(5)

    def rows(self, ids):
        return self.priority[ids]

    def update(self, ids, values):
        self.rows(ids).copy_(values)  # blamed by run and check
        #> self.priority[ids] = values


replay = Replay()
replay.update([0, 2], torch.zeros(2))
print(replay.priority)
#: fix leaves it
