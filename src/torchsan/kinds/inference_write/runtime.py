"""Explains PyTorch's refusal to write to an inference tensor."""

from __future__ import annotations

from torchsan.checks.elements import described
from torchsan.checks.errors import ErrorCheck, Failure
from torchsan.checks.write_help import copy_first_help, out_of_place_help
from torchsan.kinds.inference_write import KIND
from torchsan.syntax.help import alternatives
from torchsan.trace import error_texts


class InferenceWrite(ErrorCheck):
    """Needs nothing but the error and the call that raised it."""

    kind = KIND

    def explain(self, failure: Failure) -> None:
        if not error_texts.is_inference_write(failure.error):
            return
        target = failure.target
        self.found(
            failure.site,
            f"{described(target)} was made under torch.inference_mode()" if target is not None else "",
            message="this writes to a tensor from inference mode, outside that mode",
            help=alternatives(
                out_of_place_help(failure.site, failure.module)
                or (copy_first_help(failure.site) if failure.site.is_direct else None),
                "make the tensor under `torch.no_grad()`, whose results stay writable",
            ),
            module=failure.module,
            error=failure.error,
        )


CHECKS = [InferenceWrite]
