import copy
import io

import torch
import torch.nn as nn
import torch.nn.functional as F

model = nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.ReLU(), nn.Linear(6, 1))
opt = torch.optim.Adam(model.parameters(), lr=0.3)
x, y = torch.randn(16, 4), torch.randn(16, 1)
initial = {k: v.clone() for k, v in model.state_dict().items()}
best_loss, best_state = float("inf"), None
for epoch in range(6):
    opt.zero_grad()
    loss = F.mse_loss(model(x), y)
    if loss.item() < best_loss:
        best_loss, best_state = loss.item(), copy.deepcopy(model.state_dict())
    if epoch == 2:
        bundle = {"model": model.state_dict(), "opt": opt.state_dict()}
        blob = io.BytesIO()
        torch.save(bundle, blob)
    loss.backward()
    opt.step()
blob.seek(0)
scores = []
for state in (initial, best_state, torch.load(blob)["model"]):
    model.load_state_dict(state)
    scores.append(F.mse_loss(model(x), y).item())
print(scores)
