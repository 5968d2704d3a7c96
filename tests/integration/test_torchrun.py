import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.launching import LOST_LINE, TORCH, lines, run

JOB = Path(__file__).parents[1] / "support" / "distributed_job.py"
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}


def torchrun(folder, variant, *flags):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    tool = ["-m", "torchsan", "run", "--format=json", "--output=report.json", *flags[1:]] if flags else []
    command = [*launcher, *rendezvous, *tool, str(JOB), str(folder), variant]
    return subprocess.run(command, cwd=folder, env=os.environ | LOOPBACK, capture_output=True, text=True, timeout=300)


def results(folder):
    return [json.loads((folder / f"rank{rank}.json").read_text()) for rank in (0, 1)]


def findings(path):
    return json.loads(path.read_text())["findings"]


def line_of(text):
    return next(number for number, line in enumerate(JOB.read_text().splitlines(), 1) if text in line)


@pytest.mark.exhaustive
def test_ddp_and_fsdp_are_quiet_when_correct_and_right_when_protected(tmp_path):
    outcomes = []
    for variant, *flags in [("correct",), ("correct", "run"), ("in-place", "run", "--protect")]:
        folder = tmp_path / str(len(outcomes))
        folder.mkdir()
        done = torchrun(folder, variant, *flags)
        assert done.returncode == 0, done.stderr
        assert not flags or findings(folder / "report.json") == []
        assert "torchsan itself" not in done.stderr
        outcomes.append(results(folder))
    assert outcomes[0] == outcomes[1] == outcomes[2]


@pytest.mark.parametrize(
    ("variant", "kind", "line"),
    [
        ("in-place", "saved-overwritten", " h[:, :3] *= 2"),
        pytest.param("silent", "untracked-write", "h.data[:, :3]", marks=pytest.mark.exhaustive),
    ],
)
def test_a_bug_on_one_rank_is_reported_with_its_rank_and_nothing_hangs(tmp_path, variant, kind, line):
    done = torchrun(tmp_path, variant, "run")
    assert done.returncode != 0
    (finding,) = findings(tmp_path / "report.rank1.json")
    assert (finding["kind"], finding["location"]["line"], finding["ranks"]) == (kind, line_of(line), [1])
    assert findings(tmp_path / "report.rank0.json") == []
    assert done.stderr.count(f"error[{kind}]") == 1


RANKS = """
import os, time, torch, torch.distributed as dist
dist.init_process_group("gloo")
try:
    for n in range(999):
        if dist.get_rank() == 1 and n == 1:
            {behind}
            t = torch.zeros(3); t[[0, 1]].fill_(1)
        torch.ones(2, requires_grad=True).exp().sum().backward()
        dist.barrier()
finally:
    os.write(1, b"saved ")
"""
TORCHRUN = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1", "--rdzv-backend=c10d"]
TORCHRUN += ["--rdzv-endpoint=127.0.0.1:0"]


def launch(tmp_path, behind, *words):
    folder = SimpleNamespace(path=tmp_path)
    (tmp_path / "ranks.py").write_text(RANKS.format(behind=behind))
    done, report = run(folder, *words, "ranks.py", env={"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {})
    assert (report["faults"], "Traceback" in done.stderr) == ([], False), done.stderr
    return done, report


@pytest.mark.parametrize(
    "launcher", [["--", "python", *TORCHRUN], pytest.param(TORCHRUN, marks=pytest.mark.exhaustive)], ids=["--", "-m"]
)
@pytest.mark.exhaustive
def test_steps_waits_for_a_slower_rank_and_ends_torchrun_quietly(tmp_path, launcher):
    done, report = launch(tmp_path, "time.sleep(3)", "--steps=2", *launcher)
    assert (done.returncode, done.stdout.count("saved ")) == (1, 2), done.stderr  # some releases of gloo print too
    assert [(each["kind"], each["ranks"]) for each in report["findings"]] == [("lost-write", [1])]
    assert ("uncovered" in report, "(stopped after 2 steps)" in done.stderr) == (False, True)


@pytest.mark.exhaustive
def test_steps_ends_a_rank_that_is_stuck_in_a_collective_and_says_so(tmp_path):
    done, report = launch(tmp_path, "dist.barrier()", "--steps=2", "--", "python", *TORCHRUN)
    assert (done.returncode, report["findings"]) == (0, [])
    assert report["uncovered"] == ["the last steps of rank 1, which had made 1 step when the job ended"]


@pytest.mark.exhaustive
def test_fail_fast_ends_all_ranks(tmp_path):
    done, report = launch(tmp_path, "pass", "--fail-fast", "--", "python", *TORCHRUN)
    assert (done.returncode, len(report["findings"]), "by --fail-fast" in done.stderr) == (1, 1, True)


@pytest.mark.exhaustive
def test_accelerate_launch(tmp_path):
    (tmp_path / "train.py").write_text(TORCH + "bug()\nwhile True: step()")
    command = ["--", "python", "-m", "accelerate.commands.launch", "--cpu", "train.py"]
    done, report = run(SimpleNamespace(path=tmp_path), "--steps=3", *command)
    assert (done.returncode, lines(report), "Traceback" in done.stderr) == (1, {LOST_LINE: 1}, False), done.stderr


def test_a_group_can_be_destroyed_right_after_a_collective():
    """Without our patch, a release that destroys groups while holding the GIL hangs within some tens of rounds."""
    program = """if True:
        import torch.distributed as dist, torchsan
        with torchsan.watch() as report:
            for _ in range(150):
                dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
                dist.barrier()
                dist.destroy_process_group()
        assert report.faults == [], report
    """
    subprocess.run([sys.executable, "-c", program], env=os.environ | LOOPBACK, check=True, timeout=200)
