import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F


def preview(signal):
    wave = signal.detach().cpu().numpy()
    wave /= np.abs(wave).max()  # blamed by run and check
    #> wave = wave / np.abs(wave).max()
    return float(wave.std())


denoiser = nn.Sequential(nn.Conv1d(1, 4, 3, padding=1), nn.ReLU(inplace=True), nn.Conv1d(4, 1, 3, padding=1))
opt = torch.optim.SGD(denoiser.parameters(), lr=0.1)
clean = torch.linspace(0, 12, 32).sin().mul_(0.3).repeat(4, 1, 1)
log = []
for step in range(4):
    noisy = torch.randn_like(clean).mul_(0.1).add_(clean)
    estimate = denoiser(noisy)
    loss = F.mse_loss(estimate, clean)
    if step % 2 == 0:
        log.append(preview(estimate[0, 0]))
    opt.zero_grad()
    loss.backward()
    opt.step()
    log.append(loss.item())
print(log)
#: differs on a device: .cpu() copies
