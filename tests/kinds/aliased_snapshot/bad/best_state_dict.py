import torch
#+ import copy
import torch.nn as nn
import torch.nn.functional as F

model = nn.Sequential(nn.Linear(6, 16), nn.ReLU(inplace=True), nn.Linear(16, 1))
opt = torch.optim.SGD(model.parameters(), lr=0.1)
x_train, x_val = torch.randn(8, 6), torch.randn(32, 6)
y_train, y_val = x_train[:, :1] + 2 * torch.randn(8, 1), x_val[:, :1]
best_loss, best_state = float("inf"), None
for _epoch in range(25):
    opt.zero_grad()
    F.mse_loss(model(x_train), y_train).backward()
    opt.step()
    with torch.no_grad():
        val_loss = F.mse_loss(model(x_val), y_val).item()
    if val_loss < best_loss:
        best_loss = val_loss
        best_state = model.state_dict()  # blamed by run and check
        #> best_state = copy.deepcopy(model.state_dict())
model.load_state_dict(best_state)
print([best_loss, F.mse_loss(model(x_val), y_val).item()])
