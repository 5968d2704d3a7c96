"""The one lock. It is held while a check runs, and while anything that is known about saves changes.

Checks ask the journal and the journal emits events to checks, so two locks would deadlock.
"""

import os
import threading

lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lock._at_fork_reinit)  # type: ignore[attr-defined]
