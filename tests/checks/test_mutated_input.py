"""What the corpus cannot show: real libraries, NumPy's storage, large tensors, and the cost of a long run."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, Subset

import torchsan
from torchsan.kinds.mutated_input import runtime


def roles(finding):
    return {each.role: each.location for each in finding.related}


def test_an_installed_model_that_scales_its_callers_embeddings():
    transformers = pytest.importorskip("transformers")
    model = transformers.CTRLModel(transformers.CTRLConfig(vocab_size=8, n_embd=4, dff=4, n_layer=1, n_head=1)).eval()
    prompt = torch.rand(1, 3, 4)
    before = prompt.clone()
    with torchsan.watch() as report, torch.no_grad():
        first = model(inputs_embeds=prompt)
        second = model(inputs_embeds=prompt)
    assert first.last_hidden_state.shape == second.last_hidden_state.shape
    if torch.equal(prompt, before):  # a release that has mended it
        assert not report.findings
    else:
        (finding,) = report.findings
        assert (finding.kind, finding.location.path) == ("mutated-input", __file__)
        assert roles(finding)["library"].path.endswith("modeling_ctrl.py")
        assert roles(finding)["read"].line == finding.location.line + 1


class Rows(Dataset):
    def __init__(self, rows, transform):
        self.rows, self.transform = rows, transform

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return self.transform(torch.as_tensor(self.rows[index]))


def halve_the_first(samples):
    first = samples[0]
    first /= 2
    return torch.stack([first, *samples[1:]])


@pytest.mark.parametrize("store", [torch.ones, np.ones, lambda size: [torch.ones(size[1]) for _ in range(size[0])]])
@pytest.mark.parametrize("where", ["transform", "collate", "a copy"])
def test_a_dataset_is_reported_exactly_if_it_drifts(store, where):
    rows = store((300, 2))
    transform = {"transform": lambda x: x.div_(2), "collate": lambda x: x, "a copy": lambda x: x.clone().div_(2)}[where]
    collate = halve_the_first if where == "collate" else None
    loader = DataLoader(Subset(Rows(rows, transform), range(100, 110)), 5, collate_fn=collate)
    with torchsan.watch() as report:
        sums = [sum(batch.sum().item() for batch in loader) for _ in range(2)]
    assert [each.kind for each in report.findings] == (["mutated-input"] if sums[0] != sums[1] else [])
    assert (sums[0] != sums[1]) == (where != "a copy")


def test_a_tensor_that_is_too_large_to_copy():
    x = torch.randn(3, 1024, 1024)
    with torchsan.watch() as report:
        y = x + nn.ReLU(inplace=True)(x)
    assert ([each.kind for each in report.findings], y.min().item()) == (["mutated-input"], 0)


def test_a_long_loop_is_studied_ever_more_rarely(monkeypatch):
    studies = []
    study = runtime.MutatedInput._study
    monkeypatch.setattr(runtime.MutatedInput, "_study", lambda *args: studies.append(study(*args)))
    x = torch.ones(1)
    with torchsan.watch():
        for _ in range(2000):
            x += 1
    assert 0 < len(studies) < 30


def test_a_type_that_pytorch_cannot_compare_is_compared_by_its_bits():
    codes, other = (torch.full((2,), n, dtype=torch.uint8).view(torch.bits8) for n in (1, 2))
    with torchsan.watch() as report:
        edited = codes
        edited[:1] = other[:1]
        _ = edited.clone(), codes.clone()
    assert [each.kind for each in report.findings] == ["mutated-input"]
