"""Takes the frames that watching adds out of a traceback. It does not import torch, so that a runner can load first."""

import os
from types import TracebackType

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_SCAFFOLDING = (
    os.path.join(_PACKAGE, "runner.py"),
    *(os.path.join(_PACKAGE, folder, "") for folder in ("run", "trace", "checks", "undo", "fix", "kinds")),
)
_TRACERS = tuple(os.path.join("torchsan", "trace", name) for name in ("dispatch_mode.py", "write_operators.py"))
_OPERATOR_CALLS = os.path.join("torch", "_ops.py")  # through which a dispatch mode passes an operator on


def is_scaffolding(filename: str) -> bool:
    return filename.startswith(_SCAFFOLDING)


def hide_scaffolding(error: BaseException | None, seen: set[int] | None = None) -> None:
    seen = set() if seen is None else seen
    if error is None or id(error) in seen:
        return
    seen.add(id(error))
    kept: list[TracebackType] = []
    entry, follows_tracer = error.__traceback__, False
    while entry:
        code = entry.tb_frame.f_code
        if not is_scaffolding(code.co_filename):
            if not (follows_tracer and code.co_filename.endswith(_OPERATOR_CALLS)):
                kept.append(entry)
        elif kept and kept[-1].tb_frame.f_code.co_name == "handle_torch_function":
            del kept[-2:]  # the function that handed the call to our mode is entered a second time
        follows_tracer = code.co_filename.endswith(_TRACERS)
        entry = entry.tb_next
    for each in reversed(kept):
        entry = TracebackType(entry, each.tb_frame, each.tb_lasti, each.tb_lineno or 0)
    BaseException.with_traceback(error, entry)
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    for other in (error.__cause__, error.__context__, *members):
        hide_scaffolding(other, seen)
