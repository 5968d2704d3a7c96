"""No edit is kept that trades its bug for one that silently spoils training, whichever kind proposes it."""

import pytest

PROGRAM = """
    import torch
    from torch import nn

    G, D = nn.Linear(2, 2), nn.Linear(2, 1)
    g_opt, d_opt = torch.optim.SGD(G.parameters(), lr=0.1), torch.optim.SGD(D.parameters(), lr=0.1)
    mask = torch.zeros(3)
    {bug}
    for noise, real in torch.randn(5, 2, 3, 2):
        G.zero_grad()
        D.zero_grad()
        fake = G(noise)
        (D(fake).mean() - D(real).mean()).backward(inputs=[D.weight, D.bias], retain_graph=True)
        (fake.square().mean() - D(fake).tanh().mean()).backward(inputs=[G.weight, G.bias])
        d_opt.step()
        g_opt.step()
"""
BUGS = {
    "lost_write": "mask[[0, 1]].fill_(1)",
    "leaf_write": "G.weight.mul_(2)",  # it raises, so the original never gets to its loop
}
# For each verdict that it brings, an edit as pairs of old and new text.
HARM = {
    "mixed-gradient": [("inputs=[G.weight, G.bias]", "inputs=None")],
    "a hint of mixed-gradient": [("inputs=[G.weight, G.bias]", "inputs=None"), ("inputs=[D.weight, D.bias], ", "")],
    "a hint of orphaned-parameter": [("SGD(D.parameters(), lr", "SGD([D.weight], lr")],
    "a hint of cut-gradient": [("- D(fake).tanh().mean()", "- D(fake).tanh().mean().detach()")],
    "": [],
}
PROPOSING = """if True:
    from torchsan.fix.plan import Plan, Proposal
    from torchsan.kinds.{kind} import fix

    def propose(context):
        code, _ = context.at(context.finding.location)
        starts = [(code.source.text.index(old), old, new) for old, new in {pairs!r}]
        changes = [each for at, old, new in starts for each in code.splice(at, at + len(old), new)]
        yield Plan([Proposal("rewrite the loop", changes)])

    fix.propose = propose
"""


def case(kind, harm):
    is_sampled = (kind, harm) in {("lost_write", "a hint of orphaned-parameter"), ("leaf_write", "mixed-gradient")}
    return pytest.param(kind, harm, marks=() if is_sampled else pytest.mark.exhaustive)


@pytest.mark.parametrize(("kind", "harm"), [case(kind, harm) for kind in BUGS for harm in HARM])
def test_an_edit_that_spoils_training_is_refused(project, kind, harm):
    project.write("train.py", PROGRAM.format(bug=BUGS[kind]))
    before = project.read("train.py")
    project.prelude = PROPOSING.format(kind=kind, pairs=[(BUGS[kind], "pass"), *HARM[harm]])
    done = project.fix("--write", "train.py")
    assert (project.read("train.py") == before) == bool(harm), done.stderr
    assert not harm or f"it causes {harm.split()[-1]} at train.py" in done.stderr.replace("a finding, ", "")
