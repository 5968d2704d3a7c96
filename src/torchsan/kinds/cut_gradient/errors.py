"""Explains the errors that backward raises where the graph ends too soon."""

from __future__ import annotations

import ast

import torch
from torch import Tensor

from torchsan.checks.base import Check, Reporter, related
from torchsan.checks.cuts import Cut, CutPlace, Cuts
from torchsan.checks.cuts.losses import NO_GRAD
from torchsan.checks.parameter_names import ParameterNames
from torchsan.kinds.cut_gradient import FAILING_BACKWARD, KIND
from torchsan.kinds.cut_gradient.blame import Verdict, file, is_users, likeliest, quoted
from torchsan.syntax.grad_mode import lasting_switches
from torchsan.syntax.handlers import has_fallback, may_catch
from torchsan.syntax.nodes import module_of
from torchsan.syntax.purposes import expects_error, is_in_test
from torchsan.syntax.running import node_of
from torchsan.trace import error_texts
from torchsan.trace.events import Backward
from torchsan.trace.sites import user_stack


class MissingGraph(Check):
    """Blames a cut when a loss has no graph, or when `autograd.grad` cannot reach one of its inputs."""

    kind = KIND
    needs = (Cuts, ParameterNames)

    def __init__(self, reporter: Reporter, cuts: Cuts, names: ParameterNames) -> None:
        super().__init__(reporter)
        self._cuts, self._names = cuts, names

    def backward_failed(self, backward: Backward, error: Exception) -> None:
        has_no_graph = error_texts.is_root_without_graph(error)
        if not backward.is_outermost or not (has_no_graph or error_texts.is_unused_input(error)):
            return
        if self.reporter.has_explained(error) or _is_expected(backward, error):
            return
        cuts = self._cuts_before_root(backward) if has_no_graph else self._cuts_before_inputs(backward)
        if not (places := likeliest(cuts)):
            return
        parameters = self._names.places(cuts[places[0]].leaves)
        label = "the loss is computed with gradients off"
        if parameters:
            label = f"the {'loss' if has_no_graph else 'output'} depends on {quoted(parameters)} only through this"
        also = related("needed", FAILING_BACKWARD, backward.site)
        file(self, self._cuts, Verdict("error", places, parameters, None, label, also), error)

    def _cuts_before_root(self, backward: Backward) -> dict[CutPlace, Cut]:
        terms = self._cuts.partial_loss.terms if self._cuts.partial_loss else ()
        cuts = {cut.place: cut for term in terms if not term.leaves for cut in term.cuts}
        if torch.is_grad_enabled() or any(map(is_users, cuts)):
            return cuts
        place = CutPlace(backward.site, NO_GRAD, tuple(user_stack()))  # as in a validation loop, long after the start
        place.switch = place.switch or _lasting_switch()
        return {place: Cut(place, self._cuts.no_leaves, is_only_added=True)} if place.switch else cuts

    def _cuts_before_inputs(self, backward: Backward) -> dict[CutPlace, Cut]:
        if (loss := self._cuts.partial_loss) is None:
            return {}
        inputs = [each for each in backward.inputs if isinstance(each, Tensor)]
        cuts = (cut._replace(leaves=cut.leaves.among(inputs) - loss.leaves) for cut in loss.cuts)
        return {cut.place: cut for cut in cuts if cut.leaves}


def _lasting_switch() -> ast.expr | None:
    """The `torch.set_grad_enabled(False)` outside any `with`, if the running files have just one."""
    modules = {module_of(node) for node in map(node_of, user_stack()) if node}
    switches = [each for module in modules for each in lasting_switches(module)]
    return switches[0] if len(switches) == 1 else None


def _is_expected(backward: Backward, error: Exception) -> bool:
    """As in a test that a result is not differentiable."""
    running = list(filter(None, map(node_of, user_stack())))
    is_tested = any(expects_error(each) or (is_in_test(each) and may_catch([each], error)) for each in running)
    return is_tested or has_fallback(node_of(backward.site))
