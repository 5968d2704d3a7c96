import io

import torch


class Buffer:
    def __init__(self):
        self.used = torch.zeros(200, 100)[:10]

    def __getstate__(self):
        return {"used": self.used.clone()}


torch.save(Buffer(), io.BytesIO())
