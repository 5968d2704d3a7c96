from contextlib import ExitStack

import pytest

from torchsan.trace.scope import Scope


@pytest.fixture
def subscribe():
    """Traces calls and writes, and unsubscribes each listener at the end."""
    with ExitStack() as stack:
        scope = Scope(traces_calls=True)
        scope.open()
        stack.callback(scope.close)

        def subscribe(listener):
            listener.subscribe()
            stack.callback(listener.unsubscribe)
            return listener

        yield subscribe
