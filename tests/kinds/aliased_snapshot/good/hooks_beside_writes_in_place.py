import torch
from torch import nn

x, got, sums = torch.randn(5, 4), {}, {}


def keep(module, arguments, output):
    got["out"] = output


def add_up(module, arguments, output):
    if module in sums:
        sums[module] += output
    else:
        sums[module] = output.detach()


def features(*layers):
    model = nn.Sequential(*layers)
    model[0].register_forward_hook(keep)
    return model(x)


print(features(nn.Linear(4, 4), nn.ReLU(inplace=True)).sum(), got["out"].shape)  # only the result is read
features(nn.Linear(4, 4), nn.ReLU(inplace=True), nn.Linear(4, 1))
print(got["out"].untyped_storage().nbytes(), got["out"].data_ptr() > 0)
features(nn.ReLU(), nn.ReLU(inplace=True), nn.Linear(4, 1))  # the write changes nothing
print(got["out"].sum())
features(nn.Linear(4, 4), nn.Dropout(inplace=True).eval(), nn.Linear(4, 1))
print(got["out"].sum())
features(nn.Linear(4, 4), nn.Tanh())
got["out"] -= 1
print(got["out"].sum())

model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4), nn.ReLU(inplace=True))
model[0].register_forward_hook(add_up)
model[1].register_forward_hook(lambda module, arguments, output: got.update(copy=output.clone()))
with torch.no_grad():
    model(x), model(x)
print(sums[model[0]].sum(), got["copy"].sum())
