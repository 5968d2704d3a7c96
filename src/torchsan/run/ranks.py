"""A process's place in a distributed job. It comes from the environment, never from a collective."""

from __future__ import annotations

import contextlib
import os
import sys
from dataclasses import dataclass
from pathlib import Path

from torchsan.run.environment import number_in
from torchsan.run.spool import Spool


@dataclass(frozen=True, slots=True)
class Rank:
    """This process as one of the several that a launcher such as torchrun has started, each under `torchsan run`."""

    number: int
    on_machine: int
    """How many ranks share `spool`."""
    node: int | None
    """The machine's number, if there are several."""
    spool: Spool | None
    """What the ranks of this machine share. Only torchrun provides a place for it."""

    @classmethod
    def from_environment(cls) -> Rank | None:
        """None unless a launcher started this process as one of several."""
        number, world = number_in("RANK"), number_in("WORLD_SIZE") or 1
        if number is None or world < 2:
            return None
        on_machine = number_in("LOCAL_WORLD_SIZE")
        # torchrun names ATTEMPT/LOCAL_RANK/error.json, in a folder that is new for each launch and each restart.
        error_file = Path(os.environ.get("TORCHELASTIC_ERROR_FILE", ""))
        if on_machine and error_file.is_absolute() and error_file.parent.name == os.environ.get("LOCAL_RANK"):
            spool = Spool(error_file.parent.parent / "torchsan")
            with contextlib.suppress(OSError):
                spool.folder.mkdir(mode=0o700, exist_ok=True)
            # A second run inside one rank, as a shell script may start, would read the first one's files.
            if spool.claim(("rank", number)) and spool.folder.is_dir():
                return cls(number, on_machine, None if on_machine == world else number_in("GROUP_RANK") or 0, spool)
        return cls(number, 1, None, None)


def current_rank() -> int | None:
    """The rank of this process, also where the program started the job by itself."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank() if distributed.get_world_size() > 1 else None
    return number_in("RANK") if (number_in("WORLD_SIZE") or 1) > 1 else None
