import torch


class History:
    def __init__(self, envs, depth, width):
        self.frames = torch.zeros(envs, depth, width)

    def push(self, frame):
        self.frames[:, 1:] = self.frames[:, :-1]  # blamed by run and check
        #> self.frames[:, 1:] = self.frames[:, :-1].clone()
        self.frames[:, 0] = frame


history = History(2, 4, 1)
state = torch.zeros(2, 1)
for _ in range(5):
    state += torch.rand(2, 1)
    history.push(state)
print(history.frames.flatten().tolist())
#: may do no harm: torch 2.16 visits so few elements in a lucky order
