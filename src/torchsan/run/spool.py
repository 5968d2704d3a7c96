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
from torchsan.flow import json as flow_json
from torchsan.flow.model import Flow
from torchsan.run.registry import write_whole
from torchsan.source.edits import retry_if_in_use

_WRITE_FAILED = "a report could not be written"


@dataclass(frozen=True, slots=True)
class Spool:
    """A folder in which processes publish their reports, and claim jobs that only one of them is to do.

    If the folder is missing, every claim succeeds, so each process shows all that it finds.
    """

    folder: Path

    @classmethod
    def private(cls) -> Spool:
        cached = tempfile.tempdir
        try:
            parent = tempfile.gettempdir()
        except OSError:
            parent = os.getcwd()
        tempfile.tempdir = cached  # the program may yet set TMPDIR
        return cls(Path(os.path.abspath(parent), f"torchsan-{os.urandom(12).hex()}"))

    def claim(self, key: object) -> bool:
        """True for the first process that asks with this key."""
        try:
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
        return self._write(f"{name}.json", json.dumps(report_to_json(report, show=str)))

    def publish_flow(self, name: str, flow: Flow) -> bool:
        return self._write(f"{name}.flow", flow_json.render(flow, show=str))

    def flows(self) -> list[Flow]:
        """What `publish_flow` has published, in the order of the names."""
        return [flow_json.load(retry_if_in_use(path.read_text)) for path in sorted(self.folder.glob("*.flow"))]

    def _write(self, name: str, text: str) -> bool:
        try:
            retry_if_in_use(lambda: write_whole(self.folder / name, text.encode()))
        except OSError:
            self.claim(_WRITE_FAILED)  # an empty file may still fit on a full disk
            return False
        return True

    def why_incomplete(self) -> str | None:
        """Why a report may be missing from the folder, if one may."""
        if not (self.folder / "version").exists():
            return f"the folder {self.folder} could not be made, or was removed"
        if self.is_claimed(_WRITE_FAILED) or not self.publish("probe", Report()):
            return f"the folder {self.folder} was full or could not be written"
        return None

    def reports(self) -> dict[str, Report]:
        """What has been published, by name. A damaged report is one with a fault."""
        reports, paths = {}, []
        with contextlib.suppress(OSError):
            paths = sorted(self.folder.glob("*.json"))
        for path in paths:
            try:
                reports[path.stem] = report_from_json(json.loads(retry_if_in_use(path.read_bytes)))
            except Exception as error:
                reports[path.stem] = damaged = Report()
                damaged.add_fault(error)
        return reports

    def remove(self, *, keep_empty: bool = False) -> None:
        if not keep_empty:
            shutil.rmtree(self.folder, ignore_errors=True)
            return
        with contextlib.suppress(OSError):
            for entry in list(self.folder.iterdir()):
                if entry.is_dir():
                    shutil.rmtree(entry, ignore_errors=True)
                else:
                    entry.unlink()
