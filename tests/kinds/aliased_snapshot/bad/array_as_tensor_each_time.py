import numpy as np
import torch

frame, frames = np.zeros(3, dtype=np.float32), []
for _ in range(4):
    frame += 1
    frames.append(torch.as_tensor(frame).unsqueeze(0))  # blamed
print(torch.cat(frames))
