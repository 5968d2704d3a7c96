import numpy as np
import torch

frame, frames = np.zeros(3, dtype=np.float32), []
for step in range(4):
    frame[:] = step
    frames.append(torch.from_numpy(frame))  # blamed by run and check
    #> frames.append(torch.tensor(frame))
print(torch.stack(frames))
