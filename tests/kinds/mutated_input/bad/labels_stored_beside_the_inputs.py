import torch


def collate(batch):
    labels = batch["ids"]
    #> labels = batch["ids"].clone()
    labels[labels == 0] = -100  # blamed by run
    batch["labels"] = labels
    return batch


batch = collate({"ids": torch.tensor([4, 2, 0])})
print(batch["ids"].tolist(), batch["labels"].tolist())
