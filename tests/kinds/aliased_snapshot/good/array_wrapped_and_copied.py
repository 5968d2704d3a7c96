import numpy as np
import torch

frame, frames, sums = np.zeros(3), [], []


class Agent:
    def see(self, array):
        self.view = torch.from_numpy(array)
        return self.view


agent = Agent()
for step in range(6):
    frame[:] = step
    frames.append(torch.from_numpy(frame).float())
    seen = agent.see(frame)
    sums.append(seen.sum())
print(torch.stack(frames))
