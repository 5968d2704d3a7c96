"""Takes the frames that watching adds out of a traceback. It does not import torch, so that a runner can load first."""

import os
from types import TracebackType

_SCAFFOLDING = tuple(
    os.path.join(os.path.dirname(os.path.dirname(__file__)), part)
    for part in ("runner.py", "run" + os.sep, "trace" + os.sep, "checks" + os.sep, "undo" + os.sep)
)


def is_scaffolding(filename: str) -> bool:
    return filename.startswith(_SCAFFOLDING)


def hide_scaffolding(error: BaseException | None, seen: set[int] | None = None) -> None:
    seen = set() if seen is None else seen
    if error is None or id(error) in seen:
        return
    seen.add(id(error))
    kept: list[TracebackType] = []
    entry = error.__traceback__
    while entry:
        if not is_scaffolding(entry.tb_frame.f_code.co_filename):
            kept.append(entry)
        elif kept and kept[-1].tb_frame.f_code.co_name == "handle_torch_function":
            del kept[-2:]  # the function that handed the call to our mode is entered a second time
        entry = entry.tb_next
    for each in reversed(kept):
        entry = TracebackType(entry, each.tb_frame, each.tb_lasti, each.tb_lineno or 0)
    BaseException.with_traceback(error, entry)
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    for other in (error.__cause__, error.__context__, *members):
        hide_scaffolding(other, seen)
