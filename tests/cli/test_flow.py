"""`torchsan flow`."""

import json
import shutil
import textwrap
from pathlib import Path

import pytest
from support.flows import fates, statuses

from torchsan.cli import main
from torchsan.flow.model import Flow

exhaustive = pytest.mark.exhaustive
ROOT = Path(__file__).parents[2]

LOOP = """
    import itertools, sys, torch
    from torch import nn
    print("arguments", sys.argv[1:])
    actor, critic, x = nn.Linear(2, 2), nn.Linear(2, 1), torch.ones(2)
    actor_opt, critic_opt = torch.optim.Adam(actor.parameters()), torch.optim.Adam(critic.parameters())
    for step in itertools.count(1):
        critic_opt.zero_grad()
        critic(x).sum().backward()
        critic_opt.step()
        if step % 20 == 0:
            actor_opt.zero_grad()
            (critic(actor(x)).sum() + actor(x).detach().sum()).backward()
            actor_opt.step()
"""


def flow_from(folder, *words, status=0):
    done = folder.torchsan("flow", "--format", "json", *words)
    assert done.returncode == status, done.stderr
    flow = Flow.from_json(done.stdout)
    assert flow.faults == ()
    return flow, done.stderr


@exhaustive
def test_it_waits_for_a_rare_update_and_ends_the_program(folder):
    folder.write("train.py", LOOP)
    flow, errors = flow_from(folder, "train.py", "--steps", "1")
    assert "arguments ['--steps', '1']" in errors  # standard output is the document's
    assert fates(flow) == [{"critic": "stepped"}, {"actor": "stepped", "critic": "cleared"}]
    assert [len(call.terms) for call in flow.backwards] == [1, 2]
    assert [each.steps for each in flow.optimizers] == [3, 60]
    assert (flow.ending, flow.uncovered) == ("then the program was stopped", ())


def test_the_manual_shows_the_real_table(folder, monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    shutil.copytree(ROOT / "examples", folder.path / "examples")
    done = folder.torchsan("flow", "examples/gan.py")
    assert (done.returncode, done.stderr) == (0, "")
    assert f"$ torchsan flow examples/gan.py\n{done.stdout}```" in (ROOT / "docs" / "flow.md").read_text()


@exhaustive
def test_steps_shows_the_step_after_the_last_call(folder):
    folder.write("train.py", LOOP)
    flow, _ = flow_from(folder, "--steps", "1", "-m", "train")
    assert [call.count for call in flow.backwards] == [1]
    assert statuses(flow) == {"critic": "trained", "actor": "unreached"}
    assert any("actor_opt" in gap for gap in flow.uncovered)
    assert "gets no gradient" not in str(flow)


@exhaustive
def test_an_optimizer_that_never_steps_does_not_keep_it_waiting(folder):
    folder.write("train.py", LOOP.replace("actor_opt.step()", "pass"))
    flow, _ = flow_from(folder, "train.py")
    assert statuses(flow)["actor"] == "never-stepped"
    assert sum(call.count for call in flow.backwards) == 200


@exhaustive
def test_a_program_that_raises_keeps_its_traceback_and_its_status(folder):
    folder.write("train.py", LOOP.replace("critic(x).sum()", "critic(x).sum().detach()"))
    flow, errors = flow_from(folder, "train.py", status=1)
    assert "does not require grad" in errors
    assert flow.ending == "the program raised RuntimeError"
    assert flow.backwards[0].terms[0].cuts[0].modules == ("critic",)


@pytest.mark.parametrize(
    ("source", "status", "ending"),
    [
        ("print(1)", 0, "the program did not import torch"),
        ("raise SystemExit(3)", 3, "the program exited with status 3"),
        ("import os; os._exit(4)", 4, "the program exited with status 4"),
        ("1 / 0", 1, "the program raised ZeroDivisionError"),
        ("import os, sys; os.execv(sys.executable, [sys.executable, '-c', ''])", 0, "the program was replaced by exec"),
        pytest.param("import torch", 0, "the program ran to its end", marks=exhaustive),
    ],
)
def test_no_backward(folder, source, status, ending):
    folder.write("train.py", source)
    flow, _ = flow_from(folder, "train.py", status=status)
    assert (flow.backwards, flow.ending) == ((), ending)


@pytest.mark.parametrize(("name", "start"), [("a/flow.html", "<!DOCTYPE"), ("flow.JSON", "{"), ("flow", "torchsan:")])
def test_the_file_s_name_chooses_the_format(folder, name, start):
    folder.write("train.py", "print(1)")
    done = folder.torchsan("flow", "--output", name, "train.py")
    assert (done.returncode, done.stdout) == (0, "1\n")
    assert "no backward call was seen" in done.stderr
    assert (folder.path / name).read_text().startswith(start)


def test_a_killed_run_leaves_no_earlier_flow(folder):
    folder.write("train.py", "import os; os.kill(os.getpid(), 9)")
    folder.write("flow.json", "{}")
    folder.torchsan("flow", "--output", "flow.json", "train.py")
    assert "had not ended" in json.loads((folder.path / "flow.json").read_text())["ending"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["missing.py"], "no such file"),
        (["notes.ipynb"], "report.flow"),
        (["train.sh"], "cannot take a command"),
        (["--output", "train.py", "train.py"], "would overwrite"),
    ],
)
def test_usage_errors(folder, monkeypatch, capsys, words, message):
    folder.write("train.py", "")
    monkeypatch.chdir(folder.path)
    assert main(["flow", *words]) == 2
    assert message in capsys.readouterr().err


@exhaustive
def test_the_ranks_that_a_program_starts(folder):
    loop = """
        torch.distributed.init_process_group("gloo", f"file://{path}", rank=rank, world_size=2)
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1), gradient_as_bucket_view=True)
        opt = torch.optim.SGD(model.parameters(), lr=0.1)
        while True:
            with model.no_sync():
                model(torch.ones(2)).sum().backward()
            model(torch.ones(2)).sum().backward()
            opt.step()
            opt.zero_grad()
    """
    start = "if __name__ == '__main__':\n    torch.multiprocessing.spawn(train, (os.path.abspath('store'),), 2)"
    body = textwrap.indent(textwrap.dedent(loop), "    ")
    folder.write("train.py", f"import os, torch\ndef train(rank, path):{body}\n{start}")
    flow, _ = flow_from(folder, "train.py")
    assert fates(flow) == [{"model": "stepped"}] * 2
    assert [each.cleared for call in flow.backwards for each in call.gradients] == [0, 0]
    assert flow.ending == "then the program was stopped"
    assert flow.uncovered == ("the backward calls of 1 more of the job's processes; one is shown",)
