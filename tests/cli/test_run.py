"""`torchsan run` on programs with a bug. Importing torch is slow, so each program shows several things."""

import json
import os
import signal

import pytest
from support import launching

HEADLINE = "error[saved-overwritten]"
WRITE_LINE = 5
BUG = """\
import os, sys, time
import torch
def bug():
    y = torch.ones(2, requires_grad=True).exp()
    y += 1
    try:
        y.sum().backward()
    except RuntimeError:
        pass
def step():
    torch.ones(2, requires_grad=True).exp().sum().backward()
"""


def run(folder, program, *flags):
    folder.write("main.py", BUG, program)
    done = folder.torchsan("run", "--format", "json", "--output", "out/report.json", *flags, "main.py")
    return done, read(folder, "out/report.json")


def read(folder, name):
    report = json.loads((folder.path / name).read_text())
    assert report["faults"] == []
    return report


def counts(report):
    return [(found["location"]["path"], found["location"]["line"], found["count"]) for found in report["findings"]]


def test_a_finding_is_shown_at_once_and_then_counted(folder):
    folder.write("main.py", "import os; os.environ['OMP_NUM_THREADS'] = '2'; os.environ.pop('MKL_NUM_THREADS', 0)\n")
    program = """
        import atexit, threading
        os.chdir("/")
        sys.stderr = sys.stdout
        open(__file__, "w").close()
        bug()
        os.write(2, b"went on")
        threading.Thread(target=lambda: (threading.main_thread().join(), bug())).start()
        atexit.register(bug)
        print(torch.get_num_threads() == min(2, os.cpu_count()), type(torch.__loader__).__name__)
    """
    folder.write("main.py", (folder.path / "main.py").read_text(), BUG, program)
    done = folder.torchsan("run", "--format", "json", "--output", "report.json", "main.py")
    assert (done.returncode, done.stdout) == (1, "True SourceFileLoader\n")
    live, summary = done.stderr.split("went on")
    assert HEADLINE in live
    assert "|     y += 1" in live
    assert "main.py:6:5  saved-overwritten  3 times" in summary
    assert counts(read(folder, "report.json")) == [("main.py", WRITE_LINE + 1, 3)]


def test_pytorchs_error_ends_the_program_with_its_own_traceback(folder):
    done, report = run(folder, "y = torch.ones(2, requires_grad=True).exp(); y += 1; y.sum().backward()")
    traceback = done.stderr[done.stderr.index("Traceback") :]
    assert (done.returncode, len(report["findings"]), done.stderr.count(HEADLINE)) == (1, 1, 1)
    assert "modified by an inplace operation" in traceback
    assert "/torchsan/" not in traceback


@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL"])
@pytest.mark.exhaustive
def test_the_report_outlives_a_signal(folder, monkeypatch, name):
    monkeypatch.setenv("TMPDIR", str(folder.path))  # a killed run cannot clear up
    number = signal.Signals[name]
    done, report = run(folder, f"bug(); bug(); os.kill(os.getpid(), {number.value}); time.sleep(99)")
    assert done.returncode == -number
    assert counts(report) == [("main.py", WRITE_LINE, 2 if name == "SIGTERM" else 1)]


@pytest.mark.exhaustive
def test_sigterm_ends_a_program_that_is_stuck_outside_python(folder):
    program = """
        import ctypes, threading
        bug(); bug()
        libc, mutex = ctypes.CDLL(None), ctypes.create_string_buffer(64)
        libc.pthread_mutex_lock(mutex)
        threading.Timer(0.5, os.kill, [os.getpid(), 15]).start()
        libc.pthread_mutex_lock(mutex)
    """
    done, report = run(folder, program)
    assert done.returncode in (128 + signal.SIGTERM, -signal.SIGTERM)
    assert counts(report) == [("main.py", WRITE_LINE, 2)]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks")
def test_a_signal_for_a_new_fork_ends_that_and_not_its_parent(folder):
    program = """
        statuses = set()
        for _ in range(100):
            if not (pid := os.fork()):
                time.sleep(3)
                os._exit(0)
            os.kill(pid, 15)
            statuses.add(os.waitpid(pid, 0)[1])
        time.sleep(2.5)  # after which a process that seems stuck with that signal is ended
        print(statuses)
    """
    done, _ = run(folder, program)
    assert (done.returncode, done.stdout) == (0, "{15}\n")


def test_steps_unwinds_the_program(folder):
    program = """
        import threading
        threading.Thread(target=threading.Event().wait).start()
        try:
            for n in range(99):
                print(n)
                step()
        finally:
            print("cleaned up")
    """
    done, _ = run(folder, program, "--steps", "2")
    assert (done.returncode, done.stdout) == (0, "0\n1\ncleaned up\n")
    assert done.stderr == "torchsan: no findings (stopped after 2 steps)\n"


@pytest.mark.exhaustive
def test_fail_fast_ends_a_program_that_swallows_everything(folder):
    program = """
        log = open("log", "w")
        for n in range(99):
            log.write(str(n))
            try:
                bug()
            except BaseException:
                pass
    """
    done, report = run(folder, program, "--fail-fast")
    assert (done.returncode, counts(report)) == (1, [("main.py", WRITE_LINE, 1)])
    assert (folder.path / "log").read_text() == "0"


LOADER = """
    class Data(torch.utils.data.Dataset):
        def __len__(self):
            return 3
        def __getitem__(self, index):
            bug()
            return index
    def load(method, workers):
        loader = torch.utils.data.DataLoader(Data(), num_workers=workers, multiprocessing_context=method)
        print([int(batch) for batch in loader])
"""


@pytest.mark.exhaustive
def test_workers_are_watched_and_their_findings_merged(folder):
    folder.write("data.py", BUG, LOADER)
    done, report = run(folder, "from data import load\nif __name__ == '__main__': load('fork', 2); load('spawn', 1)")
    assert (done.returncode, done.stdout, done.stderr.count(HEADLINE)) == (1, "[0, 1, 2]\n" * 2, 1)
    assert counts(report) == [("data.py", WRITE_LINE, 6)]


@pytest.mark.exhaustive
def test_fail_fast_hears_of_a_workers_finding(folder):
    folder.write("data.py", BUG, LOADER)
    done, report = run(folder, "from data import load\nload('fork', 1); time.sleep(99); print('end')", "--fail-fast")
    assert (done.returncode, len(report["findings"]), "end" in done.stdout) == (1, 1, False)
    assert "by --fail-fast" in done.stderr


def test_protect_ends_with_a_summary_that_is_no_finding(folder):
    # torchsan's own modules are the first to import torch here.
    folder.write("main.py", "from torchsan import watch; ", BUG, "bug(); bug(); sys.exit(0)")
    done = folder.torchsan("run", "--protect", "--format=json", "--output=report.json", "main.py")
    report = read(folder, "report.json")
    assert (done.returncode, report["findings"]) == (0, [])
    assert [(entry["location"]["line"], entry["writes"], entry["bytes"]) for entry in report["protected"]] == [
        (5, 2, 16)
    ]
    assert "main.py:5:5  2 writes  16 bytes  y += 1" in done.stderr


@pytest.mark.exhaustive
def test_under_torchrun_ranks_share_findings_and_none_is_cut_short(folder):
    program = """
        bug()
        if os.environ["RANK"] == "0":
            while not os.path.exists("report.rank1.json") or os.path.exists(f"/proc/{open('pid').read()}/fd/1"):
                time.sleep(0.1)
            time.sleep(1)  # long enough for torchrun to kill us, had rank 1 failed
            print("saved the model")
    """
    folder.write("main.py", BUG, "if os.environ['RANK'] == '1': open('pid', 'w').write(str(os.getpid()))", program)
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    done = folder.python(*launcher, "-m", "torchsan", "run", "--format=json", "--output=report.json", "main.py")
    assert (done.returncode, done.stdout, done.stderr.count(HEADLINE)) == (1, "saved the model\n", 1)
    assert "2 times on ranks 0, 1" in done.stderr
    names = ("report.rank0.json", "report.rank1.json", "report.json")
    assert [read(folder, name)["findings"][0]["ranks"] for name in names] == [[0], [1], [0, 1]]


@pytest.mark.parametrize("is_persistent", [False, True])
@pytest.mark.exhaustive
def test_a_dataset_that_drifts_in_a_worker(folder, is_persistent):
    program = f"""
        import torch
        class Rows(torch.utils.data.Dataset):
            rows = None
            def __len__(self):
                return 4
            def __getitem__(self, index):
                return self.rows[index].div_(2)
        data = Rows()
        data.rows = torch.ones(4, 2)
        loader = torch.utils.data.DataLoader(data, 2, num_workers=1, persistent_workers={is_persistent})
        print(len({{sum(batch.sum().item() for batch in loader) for _ in range(2)}}))
    """
    folder.write("main.py", program)
    done, report = launching.run(folder, "main.py")
    assert done.stdout == ("2\n" if is_persistent else "1\n")
    kinds = [[each["kind"] for each in report[part]] for part in ("findings", "hints")]
    assert kinds == ([["mutated-input"], []] if is_persistent else [[], ["mutated-input"]])
