import numpy as np
import torch

frame, frames = np.zeros(3, dtype=np.float32), []
for _ in range(4):
    frame += 1
    frames.append(torch.as_tensor(frame).unsqueeze(0))  # blamed by run
    #> frames.append(torch.tensor(frame).unsqueeze(0))
print(torch.cat(frames))
#: differs on a device: as_tensor copies the array
