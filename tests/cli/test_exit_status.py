import sys
from types import SimpleNamespace

import pytest

from torchsan import runner
from torchsan.fix.trial import results


@pytest.mark.parametrize(
    ("code", "on_posix", "on_windows"), [(7, 7, 7), (256, 0, 256), (-1, 255, -1), (0xC0000005, 5, -0x3FFFFFFB)]
)
def test_as_much_of_the_code_is_kept_as_the_system_keeps(monkeypatch, code, on_posix, on_windows):
    for platform, status in (("linux", on_posix), ("win32", on_windows)):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "platform", platform)
            assert runner.conclude(SystemExit(code)) == status


def test_fix_passes_on_the_status_of_a_crash_on_windows(monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        run = results.load(SimpleNamespace(folder=tmp_path), 0xC0000005)
    assert (run.status, run.error) == (-0x3FFFFFFB, "it ended abruptly, with status 0xC0000005")
