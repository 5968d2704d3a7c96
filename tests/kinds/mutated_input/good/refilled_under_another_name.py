import torch


def reducer(bucket):
    def unpack(values):
        result = bucket
        result.copy_(values)
        return result

    return unpack


unpack = reducer(torch.randn(3))
for step in range(3):
    print(unpack(torch.full((3,), step)).sum())

slot = torch.randn(3)
for step in range(3):
    batch = slot
    batch.copy_(torch.full((3,), step))
    print(batch.sum())
