import torch


class Range:
    def __init__(self):
        self.low = self.high = None

    def see(self, x):
        if self.low is None:
            first = x.clone()
            self.low = first
            self.high = first  # blamed by run
            #> self.high = first.clone()
        torch.minimum(self.low, x, out=self.low)
        torch.maximum(self.high, x, out=self.high)


seen = Range()
for x in torch.eye(2):
    seen.see(x)
print(seen.low, seen.high)
