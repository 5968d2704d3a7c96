"""What becomes of the saves that are alive across a gap of a sampled run."""

from torchsan.trace.locking import lock
from torchsan.trace.storage_records import listed_records


def stop_journaling_older_saves() -> None:
    """After a gap, what a write overwrites may no longer be what was saved. Their versions are still checked."""
    with lock:
        for journal in filter(None, (record.guard() for record in listed_records())):
            for save in list(journal.live()):
                if not save.is_protected and save.snapshot is None:
                    save.leave_journal()
