from torch import nn


def shrink(layers):
    for layer in layers:
        flat = layer.weight.detach().t().reshape(-1)
        count = flat.numel() // 2
        _, order = flat.abs().topk(count, largest=False)
        flat.index_fill_(0, order, 0.0)  # blamed by run and check
        #+ layer.weight.detach().t().copy_(flat.view(layer.weight.t().shape))


layers = [nn.Linear(3, 2), nn.Linear(2, 2)]
shrink(layers)
