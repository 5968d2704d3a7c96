"""Brings threads that were running before `import torch` into the session, once there is one.

A thread can only be watched from within. So each of these carries a profile function that waits for the session.
"""

from __future__ import annotations

import sys
import threading

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from torchsan.checks.sampling import Sampler
    from torchsan.checks.session import Session

session: Session | Sampler | None = None
"""The session that early threads enter."""

_always = _is_patched = False
_unadopted: list[threading.Thread] = []


def adopt_early_threads(*, always: bool) -> None:
    """A profile function slows Python down. So without `always`, it is set only where the user's code names torch."""
    global _always, _is_patched
    _always |= always
    if _is_patched:
        return
    _is_patched, start = True, threading.Thread.start

    def start_waiting(self: Any) -> None:
        def bootstrap() -> None:
            del self._bootstrap_inner
            sys.setprofile(_wait)
            try:
                self._bootstrap_inner()
            finally:
                sys.setprofile(None)
                if session is not None:
                    session.leave_thread()

        if "torchsan.checks.session" not in sys.modules and self.ident is None and (_always or _may_use_torch(self)):
            self._bootstrap_inner = bootstrap
            if sys.getprofile() is None:  # the new thread may be the one that imports torch
                sys.setprofile(_wait)
        start(self)

    threading.Thread.start = start_waiting  # type: ignore[method-assign]


def has_unadopted_threads() -> bool:
    """Whether a thread that the user's code has started, and that will not enter the session, is running."""
    return any(thread.is_alive() for thread in _unadopted)


def _wait(*_: object) -> None:
    if session is not None:
        sys.setprofile(None)
        session.enter_thread()


def _may_use_torch(thread: threading.Thread) -> bool:
    try:
        import linecache
        import traceback

        from torchsan.source.ownership import is_user_code

        files = {frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe())}
        texts = [linecache.getlines(name) or sys.orig_argv for name in files if is_user_code(name)]
    except Exception:  # such as an import while Python shuts down
        return True
    if any("torch" in line.replace("torchsan", "") for text in texts for line in text):
        return True
    if texts:
        _unadopted[:] = [*filter(threading.Thread.is_alive, _unadopted), thread]
    return False
