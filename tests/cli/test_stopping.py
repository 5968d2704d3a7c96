"""`--steps` and `--fail-fast` end the whole job. `run` also checks that no process is left."""

import os
import subprocess

import pytest
from support.launching import FIND, LOST_LINE, TORCH, lines, run

from torchsan.run import processes

WORKERS = """
    import multiprocessing, signal
    def learn(queue, delay):
        try:
            for n in range(999):
                time.sleep(delay)
                if n == 1:
                    bug()
                queue.put(bytes(99_999))  # more than the pipe holds
                step()
        finally:
            print("saved", n, flush=True)
    def evaluate(*_):
        time.sleep(999)
    def main(method):
        context = multiprocessing.get_context(method)
        queue, silent = context.Queue(), context.Queue()
        tasks = [(learn, 0), (learn, 0.5), (evaluate, 0)]
        workers = [context.Process(target=f, args=(queue, delay)) for f, delay in tasks]
        try:
            [worker.start() for worker in workers]
            silent.get()
        finally:
            [worker.join() for worker in workers]
            print("main")
"""


@pytest.mark.parametrize(
    "method", ["fork", *(pytest.param(m, marks=pytest.mark.exhaustive) for m in ("spawn", "forkserver"))]
)
@pytest.mark.exhaustive
def test_steps_ends_learners_an_evaluator_and_the_parent_that_waits_for_them(folder, method):
    folder.write("main.py", TORCH, WORKERS, f"if __name__ == '__main__': main({method!r})")
    done, report = run(folder, "--steps=2", "main.py")
    assert (done.returncode, done.stdout, lines(report)) == (1, "saved 1\nsaved 1\nmain\n", {LOST_LINE: 2}), done.stderr
    assert "(stopped after 2 steps)" in done.stderr
    assert "Traceback" not in done.stderr


def test_steps_ends_a_shell_script_before_its_next_command(folder):
    folder.write("train.py", TORCH, "try:\n    while True: step()\nfinally: time.sleep(0.5); print('saved')")
    done, report = run(folder, "--steps=2", "--", "sh", "-c", "(sleep 999 &); python train.py | cat; echo next")
    assert (done.returncode, done.stdout, lines(report)) == (0, "saved\n", {})
    assert done.stderr == "torchsan: no findings (stopped after 2 steps)\n"


@pytest.mark.exhaustive
def test_a_parent_that_passes_our_sigterm_on_does_not_cost_the_cleanup(folder):
    """As `timeout` and `uv run` do."""
    folder.write("train.py", TORCH, "try:\n    while True: step()\nfinally: time.sleep(3); print('saved')")
    done, _ = run(folder, "--steps=2", "--", "sh", "-c", "trap 'kill $!' TERM; python train.py & wait; wait")
    assert (done.returncode, done.stdout) == (0, "saved\n")


def test_a_sweep_does_not_kill_the_child_that_is_saving_its_work(folder):
    folder.write("child.py", FIND, "try: find(1); time.sleep(999)\nfinally: time.sleep(1); print('saved')")
    sweep = "try: [subprocess.run([sys.executable, 'child.py']) for _ in range(9)]\nfinally: print('sweep')"
    folder.write("sweep.py", FIND, sweep)
    done, report = run(folder, "--fail-fast", "sweep.py")
    assert (done.returncode, done.stdout, lines(report)) == (1, "saved\nsweep\n", {1: 1})


THREADS = """
    import atexit, threading
    from torchsan.trace.locking import lock
    def find_in_a_check(line):
        with lock:
            find(line)
    def in_thread(function, *args):
        thread = threading.Thread(target=function, args=args)
        thread.start(), thread.join(60)
        return not thread.is_alive()
"""


def test_a_stop_in_a_thread_leaves_other_threads_free_for_the_exit_handlers(folder):
    handler = "atexit.register(lambda: print('saved', in_thread(find_in_a_check, 2)))\n"
    folder.write("main.py", FIND, THREADS, handler, "in_thread(find_in_a_check, 1); time.sleep(999)")
    done, report = run(folder, "--fail-fast", "--", "python", "main.py")
    assert (done.returncode, done.stdout, lines(report)) == (1, "saved True\n", {1: 1, 2: 1})


@pytest.mark.exhaustive
def test_a_thread_that_trains_on_does_not_cut_the_cleanup_short(folder):
    program = """
        def train():
            while True: step()
        try:
            train()
        finally:
            threading.Thread(target=train, daemon=True).start()
            print("saved", in_thread(step))
    """
    folder.write("main.py", TORCH, THREADS, program)
    done, _ = run(folder, "--steps=2", "main.py")
    assert (done.returncode, done.stdout) == (0, "saved True\n")


def test_an_error_that_the_stop_has_caused_is_not_the_programs(folder):
    """As in Lightning, whose handler of SIGTERM only sets a flag, while the first rank waits in a collective."""
    folder.write("child.py", FIND, "find(1)")
    wait = "subprocess.run([sys.executable, 'child.py']); raise RuntimeError('closed by peer')"
    folder.write("main.py", FIND, f"import signal; signal.signal(15, lambda *_: None); {wait}")
    done, _ = run(folder, "--fail-fast", "main.py")
    assert ("closed by peer" in done.stderr, "by --fail-fast" in done.stderr) == (False, True)


@pytest.mark.exhaustive
def test_a_process_that_ignores_sigterm_is_killed(folder):
    folder.write("child.py", FIND, "find(1)")
    done, _ = run(folder, "--fail-fast", "--", "sh", "-c", "trap '' TERM; sleep 999 & python child.py; wait")
    assert done.returncode == 1


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "pool",
    [
        "with multiprocessing.get_context('fork').Pool(2) as pool: pool.map(train, range(9))",
        "with concurrent.futures.ProcessPoolExecutor(2) as pool: list(pool.map(train, range(9)))",
        "joblib.Parallel(2)(joblib.delayed(train)(n) for n in range(9))",
        "os.system(f'{sys.executable} -c \"import main; main.train(0)\"; echo next')",
        "[step() for _ in torch.utils.data.DataLoader(range(999), num_workers=1, multiprocessing_context='spawn')]",
    ],
)
def test_steps_ends_a_pool_quietly(folder, pool):
    head = "import concurrent.futures, joblib, multiprocessing\ndef train(_):\n    while True: step()\n"
    folder.write("main.py", TORCH, head, f"if __name__ == '__main__':\n    {pool}\n    print('next')")
    done, _ = run(folder, "--steps=2", "main.py")
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "torchsan: no findings (stopped after 2 steps)\n")


def test_the_process_tree_is_the_same_through_ps(tmp_path, monkeypatch):
    """As on macOS."""
    monkeypatch.setattr(processes, "HAS_PROC", False)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE):
        tree = processes.ProcessTree(str(tmp_path))
        with subprocess.Popen(["sh", "-c", "cat; true"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as shell:
            os.write(shell.stdin.fileno(), b"up\n")
            shell.stdout.readline()
            assert [(each.command, processes.is_alive(each.pid)) for each in tree.members()] == [
                ("sh -c cat; true", True),
                ("cat", True),
            ]
        assert (tree.members(), processes.is_alive(shell.pid)) == ([], False)
