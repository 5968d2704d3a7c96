import torch


def train_with_warmup(table):
    with torch.profiler.record_function("step"):
        # stop the escaped particles of the swarm
        table[[0, 2]].zero_()  # blamed by run and check
        #> table[[0, 2]] = 0
    return table.sum()


print(train_with_warmup(torch.ones(4)))
