"""`torchsan run --sample`, with its real clock. The programs wait for the edges, so that no test depends on a speed."""

import signal

import pytest
from support.launching import LOST_LINE, TORCH, lines, run

from torchsan.cli import main

exhaustive = pytest.mark.exhaustive

WAITING = """\
def is_watched():
    return torch._C._len_torch_function_stack() > 0
def until(watched, action):
    while is_watched() != watched:
        action()
"""
LATE_BUG = "until(False, step); until(True, step); until(False, lambda: (bug(), step()))\n"


@pytest.mark.parametrize("share", ["0", "-0.1", "1.5", "2%", "nan", "inf", "", "train.py"])
def test_a_bad_share_is_refused(share, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["run", f"--sample={share}", "train.py"])
    assert f"at most 1, such as 0.02 for 2%, not {share!r}" in capsys.readouterr().err


def test_it_is_refused_with_protect(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["run", "--sample", "0.1", "--protect", "train.py"])
    assert "--sample cannot be used with --protect" in capsys.readouterr().err


def test_a_bare_loop_is_sampled_and_the_program_keeps_its_signals_and_profiler(folder):
    program = """
        import signal, threading
        for _ in range(20):  # so that the start need not wait for training
            step()
        sys.setprofile(profiler := lambda *_: None)
        state = lambda: ([*map(signal.getsignal, signal.valid_signals())], sys.gettrace(), threading.enumerate())
        before, x, edges, was_watched = state(), torch.zeros(2), 0, True
        while edges < 5:
            x += 1
            if edges and was_watched:
                bug()
            edges += is_watched() != was_watched
            was_watched = edges % 2 == 0
        assert (state(), sys.getprofile()) == (before, profiler)
        torch.ones(2, requires_grad=True).exp().add_(1).sum().backward()
    """
    folder.write("train.py", TORCH, WAITING, program)
    done, report = run(folder, "--sample", "0.2", "train.py")
    assert (done.returncode, list(lines(report))) == (1, [LOST_LINE])
    assert done.stderr.count("warning[lost-write]") == 1
    assert "torchsan: this error came outside the windows of --sample, after 20 steps. To find its cause" in done.stderr
    assert "% of the time" in done.stderr and "torchsan: 1 finding in what was watched" in done.stderr
    assert report["sample"]["windows"] >= 2 and report["sample"]["watched_seconds"] < report["sample"]["seconds"]


@exhaustive
@pytest.mark.parametrize(("share", "steps"), [("0.001", 20), ("1", 5000)])
def test_a_short_program_is_watched_whole_and_so_is_any_at_a_share_of_one(folder, share, steps):
    folder.write("train.py", TORCH, f"for _ in range({steps}): step()\nbug()")
    done, report = run(folder, "--sample", share, "train.py")
    assert lines(report) == {LOST_LINE: 1} and "--sample watched all of the" in done.stderr


@exhaustive
def test_a_bug_that_begins_at_step_5000_ends_the_job_under_fail_fast(folder):
    program = """
        import itertools
        weight = torch.ones(3, requires_grad=True)
        optimizer = torch.optim.SGD([weight], lr=1e-6)
        try:
            for number in itertools.count():
                if number < 5000:
                    optimizer.zero_grad()
                weight.square().sum().backward()
                optimizer.step()
        finally:
            print(number >= 5000)
    """
    folder.write("train.py", TORCH, program)
    done, report = run(folder, "--sample", "0.05", "--fail-fast", "train.py")
    assert (done.returncode, done.stdout) == (1, "True\n")
    assert [each["kind"] for each in report["findings"]] == ["mixed-gradient"]


@exhaustive
def test_steps_counts_the_unwatched_ones_too(folder):
    program = "until(False, lambda: torch.ones(1))\nfor number in range(100):\n    print(number); step()"
    folder.write("train.py", TORCH, WAITING, program)
    done, report = run(folder, "--sample", "0.00001", "--steps", "3", "train.py")
    assert (done.returncode, done.stdout.split()) == (0, ["0", "1", "2"])
    assert "no findings in what was watched (stopped after 3 steps)" in done.stderr
    assert (report["sample"]["backward_passes"], report["sample"]["watched_backward_passes"]) == (3, 0)


@exhaustive
@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="it needs fork and SIGKILL")
@pytest.mark.parametrize(
    ("words", "program"),
    [
        (["--", "sh", "-c", "python train.py; true"], LATE_BUG + "os.kill(os.getpid(), 9)"),
        (["train.py"], f"if not os.fork():\n    {LATE_BUG}    os._exit(0)\nos.wait()"),
        (["train.py"], f"until(False, step)\nif not os.fork():\n    {LATE_BUG}    os._exit(0)\nos.wait()"),
    ],
    ids=["killed child", "fork in the start", "fork between windows"],
)
def test_other_processes_are_sampled_and_the_summary_says_so(folder, words, program):
    folder.write("train.py", TORCH, WAITING, program)
    done, report = run(folder, "--sample", "0.2", *words)
    assert list(lines(report)) == [LOST_LINE] and "1 finding in what was watched" in done.stderr


@exhaustive
def test_a_notebook_is_sampled(folder):
    nbformat = pytest.importorskip("nbformat")
    pytest.importorskip("ipykernel")
    cells = [nbformat.v4.new_code_cell(each) for each in (TORCH, WAITING, LATE_BUG)]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), folder.path / "train.ipynb")
    done, report = run(folder, "--sample", "0.2", "train.ipynb")
    assert list(lines(report)) == [LOST_LINE] and "1 finding in what was watched" in done.stderr


@exhaustive
@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="it needs fork")
def test_a_rank_that_pytorchs_launcher_forks_has_windows_and_gives_the_figures(folder):
    program = """
        from torch.distributed.launcher.api import LaunchConfig, elastic_launch
        def train():
            import signal; signal.alarm(60)  # in place of a hang
            until(False, step); until(True, step); until(False, lambda: (bug(), step()))
        until(False, lambda: torch.ones(1))
        config = LaunchConfig(
            1, 1, 1, run_id="one", rdzv_backend="c10d", rdzv_endpoint="localhost:0", local_addr="localhost",
            start_method="fork", max_restarts=0,
        )
        elastic_launch(config, train)()
    """
    folder.write("train.py", TORCH, WAITING, program)
    done, report = run(folder, "--sample", "0.2", "train.py")
    assert list(lines(report)) == [LOST_LINE], done.stderr
    assert 0 < report["sample"]["watched_backward_passes"] < report["sample"]["backward_passes"]


@exhaustive
def test_what_compiles_to_one_graph_does_so_in_and_between_windows(folder):
    """The compiler's tables hold the objects that it first finds, so this needs a process of its own."""
    program = """
        import numpy as np
        def function(x):
            assert not torch.overrides.has_torch_function((x,))
            return torch.from_numpy(np.sin(x.numpy()))
        for watched in (True, False, True):
            until(watched, step)
            torch.compiler.reset()
            print(torch.compile(function, backend="eager", fullgraph=True)(torch.zeros(1)))
    """
    folder.write("train.py", TORCH, WAITING, program)
    done, _ = run(folder, "--sample", "0.5", "train.py")
    assert (done.returncode, done.stdout) == (0, "tensor([0.])\n" * 3), done.stderr
