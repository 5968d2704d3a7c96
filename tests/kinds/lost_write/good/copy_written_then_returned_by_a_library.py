import io

import torch


def collate(rows):
    batch = torch.stack(rows)[[1, 0]]
    batch -= batch.mean()
    return batch


for batch in torch.utils.data.DataLoader(list(torch.randn(4, 2)), 2, collate_fn=collate):
    print(len(batch))
table = torch.randn(4, 2)
picked = table[[2, 3]]
picked.mul_(2)
torch.save(picked, io.BytesIO())
gradient = table[[0, 1]]
gradient.zero_()
leaf = torch.ones(2, 2, requires_grad=True)
leaf.grad = gradient
leaf.sum().backward()
