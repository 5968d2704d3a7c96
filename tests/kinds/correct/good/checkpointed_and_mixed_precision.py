import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.ReLU(inplace=True), nn.Linear(4, 1))
optimizer, scaler = torch.optim.AdamW(model.parameters()), torch.amp.GradScaler("cpu")
for x in torch.randn(3, 4, 3):
    optimizer.zero_grad()
    with torch.autocast("cpu"):
        loss = checkpoint(model, x, use_reentrant=False).float().square().mean()
    scaler.scale(loss).backward()
    scaler.unscale_(optimizer)
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    scaler.step(optimizer)
    scaler.update()
