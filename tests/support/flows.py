"""Runs a training loop under `watch`, and puts its flow in a form that a test can compare."""

import textwrap

from support.programs import assert_watching_changed_nothing, plain, watched

PRELUDE = """\
import torch
from torch import nn
from torch.optim import SGD
x = torch.randn(4, 2)
"""


def flow_of(source):
    """The flow of the program, which watching has not changed."""
    source = PRELUDE + textwrap.dedent(source)
    assert_watching_changed_nothing(source, plain(source), watched(source))
    return watched(source).report.flow


def fates(flow):
    """For each backward call, what becomes of its gradient at each module."""
    return [{each.module: each.fate for each in call.gradients} for call in flow.backwards]


def statuses(flow):
    return {each.name: each.status for each in flow.modules}


def reaches(call):
    return {term.text: set(term.reaches) for term in call.terms}
