"""Logs what runs on which stream, and finds the accesses that a GPU could run in either order."""

import collections
import contextlib
import json
from dataclasses import dataclass, field
from typing import NamedTuple

from simcuda.loading import native


class Access(NamedTuple):
    """The bytes of one allocation, from a tensor's first element to its last."""

    block: int
    start: int
    stop: int
    is_write: bool

    def conflicts_with(self, other):
        overlaps = self.block == other.block and max(self.start, other.start) < min(self.stop, other.stop)
        return overlaps and (self.is_write or other.is_write)


@dataclass(frozen=True, eq=False)
class Operation:
    """A kernel, a "record_stream" with the stream that it names, or a "free" on the stream that allocated the block."""

    name: str
    device: int
    stream: int  # as `Stream.stream_id`; 0 is the default stream
    clock: dict[tuple[int, int], int] = field(repr=False)
    accesses: list[Access] = field(repr=False)

    def is_before(self, other):
        """Whether a GPU must finish this before it starts the other."""
        key = self.device, self.stream
        return self is not other and self.clock[key] <= other.clock.get(key, 0)


class Race(NamedTuple):
    """Two operations on the same memory, in the order of their launch. One writes, and nothing orders them."""

    earlier: Operation
    later: Operation


@contextlib.contextmanager
def logging_streams():
    """Gives a list that holds, once the block has ended, each Operation in order of launch. Blocks do not nest."""
    log = []
    native().start_log()
    try:
        yield log
    finally:
        for name, device, stream, counts, accesses in map(json.loads, native().stop_log().splitlines()):
            clock = {(index, stream_id): count for index, stream_id, count in counts}
            log.append(Operation(name, device, stream, clock, [Access(*each) for each in accesses]))


@contextlib.contextmanager
def checking_streams():
    """Gives a list that holds, once the block has ended, each Race between operations launched inside it."""
    races = []
    with logging_streams() as log:
        yield races
    races += races_in(log)


def races_in(log):
    races = []
    history = collections.defaultdict(list)
    recorded_streams = collections.defaultdict(set)
    for later in log:
        for access in later.accesses:
            if later.name == "record_stream":
                recorded_streams[access.block].add((later.device, later.stream))
                continue
            # The allocator waits for these before it reuses the block.
            awaited = recorded_streams[access.block] if later.name == "free" else ()
            for earlier, earlier_access in history[access.block]:
                is_safe = earlier is later or earlier.is_before(later) or (earlier.device, earlier.stream) in awaited
                if not is_safe and access.conflicts_with(earlier_access):
                    races.append(Race(earlier, later))
            history[access.block].append((later, access))
    return list(dict.fromkeys(races))
