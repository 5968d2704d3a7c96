"""Finds writes to inference tensors outside inference mode."""

from torchsan.kinds.inference_write import KIND
from torchsan.lint.events import Refusal
from torchsan.lint.rule import Rule, related
from torchsan.lint.values import InPlaceOp
from torchsan.lint.write_help import new_tensor_advice


class InferenceWrite(Rule):
    """Explains the refusal, and names the line that made the tensor."""

    kind = KIND

    def write_refused(self, write: InPlaceOp, reason: Refusal) -> None:
        if reason == "inference":
            help = [new_tensor_advice(write.point), "or move the write inside the `torch.inference_mode()` block"]
            also = related("created", "made in inference mode", write.target.storage.inference)
            message = "this writes to an inference tensor outside inference mode"
            self.found(write.point, "written here", message=message, also=also, help=help)


RULES = [InferenceWrite]
