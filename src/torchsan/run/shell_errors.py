"""Lets torchsan see a cell's error before IPython shows it."""

import functools
import sys
import warnings
from collections.abc import Callable
from typing import Any

from torchsan.trace import faults
from torchsan.trace.tracebacks import hide_scaffolding


def explaining(
    shell: Any, explain: Callable[[BaseException], None], on_fault: Callable[[Exception], None], *, hides_exit: bool
) -> Callable[..., None]:
    """A `showtraceback` for the shell that first calls `explain`, and leaves torchsan's frames out.

    No event comes between an error and its traceback, and `set_custom_exc` has room for one handler only.
    With `hides_exit`, `sys.exit` prints nothing, as in a script.
    """
    show_traceback = shell.showtraceback

    @functools.wraps(show_traceback)
    def show(exc_tuple: Any = None, *args: Any, **kwargs: Any) -> None:
        error = (exc_tuple or sys.exc_info())[1]
        if hides_exit and isinstance(error, SystemExit):
            warnings.filterwarnings("ignore", "To exit: use")
            return
        if error is not None and not isinstance(error, SyntaxError | SystemExit):
            with faults.caught(on_fault):
                explain(error)
                if exc_tuple is None:
                    hide_scaffolding(error)
                    exc_tuple = type(error), error, error.__traceback__
        show_traceback(exc_tuple, *args, **kwargs)

    return show
