"""On random programs, a flow agrees with `torch.autograd.grad`, and with what the steps do to the weights."""

import random

import pytest
import torch
from support.flows import PRELUDE, flow_of

MODULES = [f"m{number}" for number in range(5)]
CUTS = ["{out} = {value}.detach()", "{out} = {value}.data", "with torch.no_grad(): {out} = {value} * 2"]


class Program:
    """Two losses over a random graph of five layers, with two optimizers that each hold some of the layers."""

    def __init__(self, seed):
        choose = self._random = random.Random(seed)
        self.setup = [f"{name} = nn.Linear(2, 2)" for name in MODULES]
        self.setup += [f"{name}.{choose.choice(['weight', 'bias'])}.requires_grad_(False)" for name in self._some(0.2)]
        self.setup += [f"{name}.requires_grad_(False)" for name in self._some(0.1)]
        self.setup += [f"anchor{at} = nn.Parameter(torch.ones(2))" for at in range(2)]
        owners = {name: choose.randrange(3) for name in MODULES}
        for at in range(2):
            held = "".join(f", *{name}.parameters()" for name in MODULES if owners[name] == at)
            self.setup.append(f"opt{at} = SGD([anchor{at}{held}], lr=0.1)")
        self.forwards = [self._forward(at) for at in range(2)]

    def _some(self, share):
        return [name for name in MODULES if self._random.random() < share]

    def _forward(self, at):
        """Its lines, each with the same without any cut, and the names of its terms."""
        choose, lines, values = self._random, [], ["x"]
        for number in range(8):
            out, value, other = f"v{number}", choose.choice(values[-3:]), choose.choice(values)
            if choose.random() < 0.25:
                lines.append((choose.choice(CUTS).format(out=out, value=value), f"{out} = {value} * 1"))
            else:
                lines.append((f"{out} = {choose.choice(MODULES)}({value} + {other}).sin()",) * 2)
            values.append(out)
        terms = {f"t{at}{number}": f"{value}.exp().mean()" for number, value in enumerate(choose.sample(values[1:], 3))}
        terms[f"t{at}3"] = f"anchor{at}.square().sum()"
        lines += [(f"{name} = {value}",) * 2 for name, value in terms.items()]
        loss = choose.choice(
            ["{} + 0.5 * {} - {} + {}", "sum([{}, {}, {}]) / 3 + {}", "torch.stack([{}, {}, {}, {}]).sum()"]
        )
        return [*lines, (f"loss = {loss.format(*terms)}",) * 2], list(terms)

    def source(self):
        loop = []
        for at, (lines, _) in enumerate(self.forwards):
            loop += [*(line for line, _ in lines), f"opt{at}.zero_grad()", "loss.backward()", f"opt{at}.step()"]
        return "\n".join([*self.setup, "for _ in range(3):", *(f"    {line}" for line in loop)])

    def start(self):
        names = {}
        exec(PRELUDE + "\n".join(self.setup), names)
        parameters = {f"{name}.{part}": each for name in MODULES for part, each in names[name].named_parameters()}
        return names, parameters | {name: names[name] for name in ("anchor0", "anchor1")}

    def reach(self, at, *, with_cuts):
        """For each term, the parameters that autograd gives a gradient."""
        names, parameters = self.start()
        lines, terms = self.forwards[at]
        exec("\n".join(pair[not with_cuts] for pair in lines), names)
        trainable = {name: each for name, each in parameters.items() if each.requires_grad}
        found = {term: set() for term in terms}
        for term in (each for each in terms if names[each].requires_grad):
            grads = torch.autograd.grad(names[term], list(trainable.values()), allow_unused=True, retain_graph=True)
            found[term] = {name for name, grad in zip(trainable, grads, strict=True) if grad is not None}
        return found

    def moved_by(self, at):
        """The parameters that the loop moves if the other loss has no weight."""
        names, parameters = self.start()
        before = {name: each.detach().clone() for name, each in parameters.items()}
        first, between, last = self.source().partition("for _")[2].split("loss.backward()")
        exec(f"for _{first}(loss * {1 - at}).backward(){between}(loss * {at}).backward(){last}", names)
        return {name for name, each in parameters.items() if not torch.equal(each, before[name])}


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.exhaustive) for seed in range(6, 200))]
)
def test_reach_cuts_and_steps(seed):
    program = Program(seed)
    flow = flow_of(program.source())

    def parameters_in(modules):
        return {name for module in modules for name in flow.module(module).parameters}

    assert len(flow.backwards) == 2
    for at, call in enumerate(flow.backwards):
        terms = {term.text.partition(" = ")[0]: term for term in call.terms}
        reach, uncut = program.reach(at, with_cuts=True), program.reach(at, with_cuts=False)
        assert terms.keys() == {name for name in uncut if uncut[name]}
        for name, term in terms.items():
            assert parameters_in(term.reaches) == reach[name]
            behind_cuts = parameters_in(module for cut in term.cuts for module in cut.modules)
            assert behind_cuts - reach[name] == uncut[name] - reach[name]
        assert parameters_in(each.module for each in call.gradients if each.fate == "stepped") == program.moved_by(at)
    frozen = {name for name, each in program.start()[1].items() if not each.requires_grad}
    assert parameters_in(each.name for each in flow.modules if each.status == "frozen") == frozen
