import torch

x = torch.randn(6, 4)
def blank(rows):
    rows.zero_()
    return len(rows)
count = blank(x[[at for at in range(6) if at % 2]])  # blamed by run
#> count = blank(x[1::2])
print(x, count)
