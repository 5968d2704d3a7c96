"""A module is split only where its parts differ, and repeated blocks are folded."""

import pytest
from support.flows import flow_of, statuses

from torchsan.flow.folding import folded, spelled

MODEL = """
class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention, self.adapter = nn.Linear(2, 2), nn.Linear(2, 2)
    def forward(self, x):
        return self.attention(x) + self.adapter(x)
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.token_embedding, self.blocks = nn.Linear(2, 2), nn.Sequential(*(Block() for _ in range(12)))
        self.final_norm, self.head = nn.LayerNorm(2), nn.Linear(2, 1)
    def forward(self, x):
        return self.head(self.final_norm(self.blocks(self.token_embedding(x))))
model = Model()
{}
opt = SGD(model.parameters(), lr=0.1)
model(x).sum().backward()
opt.step()
"""


def test_a_whole_model_is_one_row():
    (group,) = flow_of(MODEL.format("")).modules
    assert (group.name, group.class_name, group.elements, len(group.parameters)) == ("model", "Model", 157, 54)
    assert group.parts == ("token_embedding", "blocks[0-11]", "final_norm", "head")


@pytest.mark.parametrize(
    ("freezing", "frozen", "trained"),
    [
        ("model.blocks.requires_grad_(False)", "model.blocks", "model.{token_embedding, final_norm, head}"),
        ("model.blocks[:4].requires_grad_(False)", "model.blocks[0-3]", "the rest of model"),
        ("model.blocks[::2].requires_grad_(False)", "model.blocks[0,2,...,10]", "the rest of model"),
        ("model.head.bias.requires_grad_(False)", "model.head.bias", "the rest of model"),
        (
            "model.requires_grad_(False); [each.adapter.requires_grad_() for each in model.blocks]",
            "the rest of model",
            "model.blocks[0-11].adapter",
        ),
    ],
)
def test_it_is_split_where_it_differs(freezing, frozen, trained):
    assert statuses(flow_of(MODEL.format(freezing))) == {frozen: "frozen", trained: "trained"}


def test_an_ensemble_in_a_list_is_folded():
    flow = flow_of("""
        critics = [nn.Linear(2, 1) for _ in range(5)]
        opt = SGD([p for each in critics for p in each.parameters()], lr=0.1)
        sum(each(x).sum() for each in critics[:4]).backward()
        opt.step()
    """)
    assert statuses(flow) == {"critics[0-3]": "trained", "critics[4]": "unreached"}


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("h.0.a h.1.a h.3.a h.0.b", "h[0-1,3].a h.0.b"),
        ("s.0.b.0 s.0.b.1 s.1.b.0 s.1.b.1 s.2.b.0", "s[0-1].b[0-1] s.2.b.0"),
        ("h.0 h.2 h.4 h.7 h.9 h.²", "h[0,2,4,7,9] h.²"),
    ],
)
def test_folding(names, expected):
    assert " ".join(map(spelled, folded([tuple(each.split(".")) for each in names.split()]))) == expected
