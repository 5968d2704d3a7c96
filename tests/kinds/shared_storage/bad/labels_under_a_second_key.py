import torch


def mask(batch):
    batch["labels"] = batch["ids"]  # hinted by run
    #> batch["labels"] = batch["ids"].clone()
    batch["ids"][1] = 0
    return batch


print(mask({"ids": torch.tensor([4, 2, 3])}))
#: fix leaves it
