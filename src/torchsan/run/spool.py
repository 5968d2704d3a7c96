"""A folder through which the processes of one job share their findings. Nobody ever waits for anybody."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from torchsan.findings.formats.json import report_from_json, report_to_json
from torchsan.findings.report import Report
from torchsan.source.edits import retry_if_in_use


@dataclass(frozen=True, slots=True)
class Spool:
    """The folder is made at the first use. If it cannot be, each process is on its own, and shows all that it finds."""

    folder: Path

    @classmethod
    def private(cls) -> Spool:
        cached = tempfile.tempdir
        try:
            parent = tempfile.gettempdir()
        except OSError:
            parent = os.getcwd()
        tempfile.tempdir = cached  # the program may yet set TMPDIR
        return cls(Path(parent, f"torchsan-{os.urandom(12).hex()}"))

    def claim(self, key: object) -> bool:
        """True for the first process that asks with this key."""
        try:
            self.folder.mkdir(mode=0o700, exist_ok=True)
            self._claim_file(key).touch(exist_ok=False)
        except FileExistsError:
            return False
        except OSError:
            pass
        return True

    def is_claimed(self, key: object) -> bool:
        return os.access(self._claim_file(key), os.F_OK)

    def _claim_file(self, key: object) -> Path:
        return self.folder / hashlib.sha256(ascii(key).encode()).hexdigest()

    def publish(self, name: str, report: Report) -> bool:
        """Put this report in place of the last one of that name, and say whether that worked."""
        scratch = self.folder / f"{os.urandom(6).hex()}.tmp"
        try:
            self.folder.mkdir(mode=0o700, exist_ok=True)
            scratch.write_text(json.dumps(report_to_json(report, show=str)), encoding="ascii")
            retry_if_in_use(lambda: scratch.replace(self.folder / f"{name}.json"))
        except OSError:
            return False
        return True

    def reports(self) -> dict[str, Report]:
        """What has been published, by name."""
        reports = {}
        with contextlib.suppress(OSError):
            for path in sorted(self.folder.glob("*.json")):
                reports[path.stem] = report_from_json(json.loads(retry_if_in_use(path.read_bytes)))
        return reports

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
