"""When a window is to open and to close, and how much has been watched."""

from __future__ import annotations

from math import inf
from time import monotonic, process_time

from torchsan.findings.sample import Sample

START_SECONDS = 1.0
"""The least that the start lasts, from the first backward pass if one comes. So a short program is watched whole."""
FIRST_WINDOW_SECONDS = 0.01
"""What the first pause is reckoned from. The start itself is not made up for."""
FIRST_ALLOWANCE, LARGEST_ALLOWANCE = 0.1, 10.0
"""For how many seconds a window may slow small calls down. After one is cut short, the next gets twice as many."""
MOST_IDLE_SECONDS = 10.0
"""A window in which the program waits for an hour has cost nothing, and must not cause a pause of days."""
NOTABLE_DELAY_SECONDS = 10.0


class Schedule:
    """Makes each pause so long that the window before it has taken its share, with its opening and closing.

    A window's wait for its first call counts as part of the pause. The program may spend an hour outside PyTorch.
    """

    def __init__(self, share: float) -> None:
        self.share = share
        self.is_open = self.is_start = True
        self.allowance = FIRST_ALLOWANCE
        self.due = inf
        """When the next edge is wanted. In a window, that is known only once it has seen enough."""
        self.obstacle: str | None = None
        """What last kept that edge from being made."""
        self._earliest_close = monotonic() + START_SECONDS
        self._waiting_since: float | None = None
        self.reset_figures()

    def reset_figures(self) -> None:
        self.windows = self.backward_passes = self.watched_backward_passes = 0
        self._edge, self._cpu_at_edge = monotonic(), process_time()
        self._watched = self._unwatched = 0.0
        if self._waiting_since is not None:
            self._waiting_since = self._edge
        self._longest_delay: tuple[float, str | None] = NOTABLE_DELAY_SECONDS, None

    def seconds_left(self) -> float:
        return self.due - monotonic()

    def count_watched_backward(self) -> None:
        self.stop_waiting()
        if self.is_start and not self.watched_backward_passes:
            self._earliest_close = monotonic() + START_SECONDS
        self.watched_backward_passes += 1

    def has_seen_enough(self, *, is_cut_short: bool = False) -> None:
        self.due = monotonic() if is_cut_short else max(monotonic(), self._earliest_close)

    def opening(self) -> None:
        self._unwatched += self._pass_edge()
        self.is_open, self.due = True, inf
        self.windows += 1

    def wait_for_first_call(self) -> None:
        self._waiting_since = monotonic()

    def stop_waiting(self) -> None:
        waited, self._waiting_since = self._seconds_waited(), None
        self._unwatched += waited
        self._edge += waited

    def _seconds_waited(self) -> float:
        since = self._waiting_since
        return 0.0 if since is None else monotonic() - since

    def closed(self, *, was_cut_short: bool = False) -> None:
        self.stop_waiting()
        busy = process_time() - self._cpu_at_edge
        seconds = self._pass_edge()
        self._watched += seconds
        charged = FIRST_WINDOW_SECONDS if self.is_start else min(seconds, busy + MOST_IDLE_SECONDS)
        if was_cut_short and not self.is_start:
            self.allowance = min(2 * self.allowance, LARGEST_ALLOWANCE)
            charged = max(charged, self.allowance)  # in advance, so that no run ends far above its share
        self.is_open = self.is_start = False
        self.due = self._edge + charged * (1 / self.share - 1)

    def charge_time_since_closing(self) -> None:
        self.due += (monotonic() - self._edge) / self.share

    def figures(self) -> Sample:
        waited = self._seconds_waited()
        running = monotonic() - self._edge
        watched = self._watched + (running - waited if self.is_open else 0)
        unwatched = self._unwatched + (waited if self.is_open else running)
        passes = self.backward_passes, self.watched_backward_passes
        return Sample(self.share, watched + unwatched, watched, self.windows, *passes, self._delay()[1])

    def _pass_edge(self) -> float:
        """The seconds since the last one."""
        self._longest_delay, self.obstacle = self._delay(), None
        last, self._edge, self._cpu_at_edge = self._edge, monotonic(), process_time()
        return self._edge - last

    def _delay(self) -> tuple[float, str | None]:
        late = -self.seconds_left()
        if late <= self._longest_delay[0]:
            return self._longest_delay
        where = self.obstacle or "waiting, or in native code, on its main thread"
        return late, f"no window could {'close' if self.is_open else 'open'} for {late:,.0f} s: the program was {where}"
