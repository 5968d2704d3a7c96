import torch


class Total:
    def __init__(self):
        self.value = torch.zeros(())
        self.default = self.value  # blamed by run
        #> self.default = self.value.clone()

    def update(self, x):
        self.value += x

    def reset(self):
        self.value = self.default.clone()


total = Total()
for _ in range(3):
    total.update(1)
    print(total.value.item())
    total.reset()
