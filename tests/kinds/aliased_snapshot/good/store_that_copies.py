import torch


class Log:
    def __init__(self):
        self.rows, self.last = [], None

    def append(self, row):
        self.rows.append(row.clone())


log, state, keepers = Log(), torch.zeros(2), []
for step in range(8):
    state += 1
    log.append(state)
    keepers.append({"step": step, "show": state.tolist})
print(torch.stack(log.rows))
