"""shared-storage and broken-tie, where a corpus program cannot show it: other packages, and what watching must keep."""

import copy
import inspect
import runpy
import weakref

import pytest
import torch
import torch.distributed as dist
from torch import nn

import torchsan
from torchsan.checks.session import Session
from torchsan.findings.report import Report
from torchsan.findings.settings import Settings
from torchsan.lint.command import check


def tied_pair():
    model = nn.Sequential(nn.Linear(2, 2, bias=False), nn.Linear(2, 2, bias=False))
    model[1].weight = model[0].weight
    return model


def step(model, loss):
    loss.backward()
    torch.optim.SGD(model.parameters(), lr=0.1).step()


def kinds_in(report):
    assert report.faults == []
    return [each.kind for each in report.findings_and_hints]


REPEATS = """import torch
sums = [torch.zeros(2)] * 2{comment}
totals = dict.fromkeys("ab", torch.zeros(2)){comment}
sums[0] += 1
totals["a"] += 1
"""


@pytest.mark.parametrize(
    ("settings", "comment", "lines"),
    [
        (Settings(), "", [2, 3]),
        (Settings(), "  # torchsan: ignore[aliased-snapshot]", [3]),
        (Settings(ignore=frozenset({"aliased-snapshot"})), "", [3]),
        (Settings(select=frozenset({"aliased-snapshot"})), "", [2]),
        (Settings(select=frozenset({"shared-storage"})), "", [2, 3]),
        (Settings(ignore=frozenset({"shared-storage"})), "", []),
    ],
)
def test_settings_for_aliased_snapshot_apply_to_a_multiplied_list(settings, comment, lines, tmp_path):
    path = tmp_path / "repeats.py"
    path.write_text(REPEATS.format(comment=comment))
    session = Session(report := Report(settings))
    session.start()
    try:
        runpy.run_path(str(path))
    finally:
        session.stop()
    for each in report, check([str(path)], settings):
        assert [finding.location.line for finding in each.findings] == lines


def test_a_tie_from_before_the_block_is_known():
    model = tied_pair()
    with torchsan.watch() as report:
        model.load_state_dict({"0.weight": torch.eye(2), "1.weight": torch.eye(2)}, True, True)
        step(model, model(torch.ones(2)).sum())
    assert kinds_in(report) == ["broken-tie"]


def test_parameters_can_still_be_swapped_and_modules_die():
    with torchsan.watch() as report:
        model = copy.deepcopy(tied_pair().double())
        step(model, model(torch.ones(2).double()).sum())
        model.zero_grad()
        torch.utils.swap_tensors(model[0].weight, nn.Parameter(torch.eye(2)))
        model.to("meta")
        gone = weakref.ref(model[1])
        del model
        assert gone() is None
    assert kinds_in(report) == []


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this PyTorch has no torch.jit.script")
@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_scripted_module_can_be_converted():
    scripted = torch.jit.script(tied_pair())
    with torchsan.watch() as report:
        step(scripted.double(), scripted(torch.ones(2).double()).sum())
    assert kinds_in(report) == []


def test_looking_into_a_container_runs_no_property_and_keeps_no_variable():
    class Meter:
        reads, total = 0, torch.zeros(2)

        @property
        def sums(self):
            self.reads += 1
            return [self.total]

    with torchsan.watch() as report:
        meter, spare = Meter(), torch.ones(2)
        gone = weakref.ref(spare)
        meter.sums[0].mul_(0.5).add_(spare)
        del spare
        assert (gone(), meter.reads) == (None, 1)
    assert kinds_in(report) == []


@pytest.mark.parametrize("is_tied_again", [False, True])
def test_a_model_of_transformers(is_tied_again, tmp_path):
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(n_layer=1, n_head=1, n_embd=4, vocab_size=5, n_positions=4)
    transformers.GPT2LMHeadModel(config).save_pretrained(tmp_path)
    ids = torch.tensor([[1, 2]])
    with torchsan.watch() as report:
        model = transformers.GPT2LMHeadModel.from_pretrained(tmp_path)
        model.resize_token_embeddings(6, mean_resizing=False)
        model = copy.deepcopy(model).to(torch.float64)
        model.load_state_dict({name: each.clone() for name, each in model.state_dict().items()}, assign=True)
        if is_tied_again:
            model.tie_weights()
        step(model, model(ids, labels=ids).loss)
    assert kinds_in(report) == ([] if is_tied_again else ["broken-tie"])
    assert all("`model.lm_head.weight = model.transformer.wte.weight`" in each.help[0] for each in report.findings)


@pytest.mark.skipif(not dist.is_available(), reason="needs torch.distributed")
def test_a_gather_needs_a_tensor_for_each_process():
    from torch.testing._internal.distributed.fake_pg import FakeStore

    if "has_torch_function" not in inspect.getsource(dist.all_gather):
        pytest.skip("this PyTorch shows all_gather to no function mode")
    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=2)
    try:
        with torchsan.watch() as report:
            dist.all_gather([torch.zeros(2) for _ in range(2)], torch.ones(2))
            assert kinds_in(report) == []
            gathered = [torch.zeros(2)] * 2
            dist.all_gather(gathered, torch.ones(2))
    finally:
        dist.destroy_process_group()
    assert kinds_in(report) == ["shared-storage"]
    assert "[torch.zeros(2) for _ in range(2)]" in report.findings[0].help[0]
