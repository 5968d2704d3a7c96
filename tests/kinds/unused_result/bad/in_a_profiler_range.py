import torch


def timestep_embedding(t):
    return t * 2


def train_with_warmup(table):
    embedded = timestep_embedding(table)
    with torch.profiler.record_function("step"):
        embedded.clamp(max=0.5)  # blamed by run and check
        #> embedded = embedded.clamp(max=0.5)
    return embedded.sum()


print(train_with_warmup(torch.ones(4)))
