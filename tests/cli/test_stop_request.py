"""A worker's finding under `--fail-fast` stops the main process. The finding is made up, so torch is not needed."""

import json

import pytest

# As on Windows, where os.kill ends a process outright and no signal can be sent to a thread.
WITHOUT_SIGNALS = """
import os, signal
del signal.pthread_kill
os.kill = lambda pid, number, kill=os.kill: kill(pid, signal.SIGKILL)
"""
HEAD = """
import ctypes, multiprocessing, signal, sys, time
def work():
    from torchsan.findings.finding import Finding
    from torchsan.run.worker import watcher
    from torchsan.source.location import Location
    watcher().report.add(Finding("lost-write", "made up", Location(__file__, 1, 1, 1, 2)))
def start_worker():
    multiprocessing.get_context("spawn").Process(target=work, daemon=True).start()
def spin():
    for _ in range(9900):
        time.sleep(0.01)
"""


@pytest.fixture(params=["", WITHOUT_SIGNALS], ids=["with signals", "without signals"])
def platform(request):
    return request.param


def run(folder, platform, body):
    program = f"if __name__ == '__main__':\n    try: {body}; print('end')\n    finally: print('finally')\n"
    folder.write("main.py", platform, HEAD, program)
    done = folder.torchsan("run", "--fail-fast", "--format=json", "--output=report.json", "main.py")
    report = json.loads((folder.path / "report.json").read_text())
    assert (done.returncode, len(report["findings"]), report["faults"]) == (1, 1, []), done.stderr
    return done.stdout, "by --fail-fast" in done.stderr


def test_the_main_process_unwinds(folder, platform):
    assert run(folder, platform, "start_worker(); spin()") == ("finally\n", True)


def test_a_sleep_is_unwound_where_a_signal_can_end_it(folder, platform):
    assert run(folder, platform, "start_worker(); time.sleep(99)") == ("" if platform else "finally\n", True)


@pytest.mark.exhaustive
def test_a_slow_cleanup_is_not_cut_short(folder, platform):
    slow = """
        import time
        from torchsan.run.ending import GRACE_SECONDS
        def slowly(action):
            try: action()
            finally: time.sleep(GRACE_SECONDS + 1)
    """
    folder.write("slow.py", slow)
    body = "import torch, slow; start_worker(); slow.slowly(spin)"  # with torch, a thread waits for SIGTERM as well
    assert run(folder, platform, body) == ("finally\n", True)


def test_a_main_thread_that_is_stuck_outside_python_is_ended(folder, platform):
    lock = "ctypes.CDLL(None).pthread_mutex_lock(mutex)"
    assert run(folder, platform, f"mutex = ctypes.create_string_buffer(64); {lock}; start_worker(); {lock}") == (
        "",
        True,
    )


def test_the_programs_own_handler_decides(folder, platform):
    body = "signal.signal(signal.SIGTERM, lambda *_: sys.exit(print('saved'))); start_worker(); spin()"
    assert run(folder, platform, body) == ("saved\nfinally\n", False)


@pytest.mark.parametrize("handler", ["SIG_DFL", "SIG_IGN"])
def test_a_program_that_removes_our_handler_still_gets_its_report(folder, handler):
    assert run(folder, "", f"signal.signal(signal.SIGTERM, signal.{handler}); start_worker(); spin()") == ("", True)
