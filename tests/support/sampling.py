"""Runs code under a `Sampler` whose edges the test chooses, in place of the clock."""

import contextlib
import random
import sys
from math import inf

from support.programs import file_with, run

from torchsan.checks.sampling import Sampler
from torchsan.findings.report import Report
from torchsan.trace.sites import OUR_FOLDER


class Windows:
    """A sampler with no timer, and its report."""

    def __init__(self, on_backward=None):
        self.report = Report()
        self.sampler = Sampler(self.report, 1, on_backward, lambda: None)  # at a share of 1, no edge is ever due

    @property
    def is_open(self):
        return self.sampler._schedule.is_open

    def switch(self, frame=None):
        """Open or close a window if this is a safe point, and say whether it was."""
        was_open, self.sampler._schedule.due = self.is_open, -inf
        self.sampler.visit(frame or sys._getframe(1))
        self.sampler._schedule.due = inf
        return self.is_open != was_open

    def __enter__(self):
        self.sampler.start()
        return self

    def __exit__(self, kind, error, traceback):
        try:
            if error is not None:
                self.sampler.explain(error)
        finally:
            self.sampler.stop()


def with_edges(source, edges):
    """Runs the program, and gives its outcome and its number of points.

    A point is a line of the program or a return to it. From each point in `edges` on, an edge is tried at every
    line in any code, PyTorch's too, until one is made.
    """
    path, points, wanted = file_with(source), 0, 0
    windows = Windows()

    def on_event(frame, event, _):
        nonlocal points, wanted
        if wanted and not frame.f_code.co_filename.startswith(OUR_FOLDER):
            wanted -= windows.switch(frame)
        if frame.f_code.co_filename == str(path):
            wanted += points in edges
            points += 1
            return on_event
        return on_event if wanted and not frame.f_code.co_filename.startswith(OUR_FOLDER) else None

    @contextlib.contextmanager
    def watch():
        with windows:
            previous = sys.gettrace()
            sys.settrace(on_event)
            try:
                yield windows.report
            finally:
                sys.settrace(previous)

    return run(path, watched=True, watch=watch), points


def some_edges(points, seed):
    """Endless choices of edges: a start that ends early, a window that opens late, a short gap, and several windows."""
    rng = random.Random(seed)

    def point():  # early ones as often as late ones, since most of a program's points are repeats of its loop
        return rng.choice([rng.randrange(points), int(points ** rng.random())])

    while True:
        yield {point() for _ in range(6)}
        yield {0, point()}
        yield {(at := point()), at + rng.choice([1, 2, 3, 5, 8])}
        yield {0, point(), point()}
        yield {point()}
