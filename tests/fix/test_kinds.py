"""Each program has one bug. After `fix --write`, plain Python must print what the program that was meant prints.

In a program, `#> line` gives the line above it as it was meant, and `#+ line` one that is missing.
"""

import ast
import re
import textwrap

import pytest

HEAD = """\
import copy
import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
net, head = nn.Linear(4, 4), nn.Linear(4, 1)
weights = [*net.parameters(), *head.parameters()]
x = torch.randn(6, 4)


def show(*tensors):
    grads = [each.grad for each in weights if each.grad is not None]
    flat = [torch.as_tensor(each).detach().float().flatten() for each in (*tensors, *weights, *grads)]
    print(torch.cat(flat).tolist())


def descend(loss):
    for each in weights:
        each.grad = None
    loss.backward()
    with torch.no_grad():
        for each in weights:
            each -= 0 if each.grad is None else 0.1 * each.grad


"""

MENDED = {
    "sum-with-loose-operand": """
        h = net(x).exp()
        h *= x + 1
        #> h = h * (x + 1)
        descend(head(h).mean()); show()
    """,
    "chain-of-writes": """
        h = net(x).sigmoid()
        h.mul_(2).sub_(1)
        #> h = h * 2 - 1
        descend(head(h).mean()); show()
    """,
    "write-meant-for-the-base": """
        h = net(x).tanh()
        #> h = net(x).tanh().clone()
        left = h[:, :2]
        left *= 3
        descend(head(h).mean()); show(h)
    """,
    "item-of-a-list": """
        outs = [net(x).relu(), x]
        outs[0] += outs[1]
        #> outs[0] = outs[0] + outs[1]
        descend(head(outs[0]).mean()); show()
    """,
    "recurrence-in-a-buffer": """
        states = torch.zeros(4, 6, 4)
        for t in range(3):
            states[t + 1] = torch.tanh(net(states[t]) + x)
            #> states[t + 1] = torch.tanh(net(states[t].clone()) + x)
        descend(states.square().mean()); show()
    """,
    "normalised-in-place": """
        h = net(x)
        h /= h.norm(dim=1, keepdim=True)
        #> h = h / h.norm(dim=1, keepdim=True)
        descend(head(h).mean()); show()
    """,
    "mask-reused": """
        taken, total = torch.zeros(6, 4, dtype=torch.bool), 0
        for step in range(3):
            scores = net(x).masked_fill(taken, -9.0)
            #> scores = net(x).masked_fill(taken.clone(), -9.0)
            total = total + scores.logsumexp(1).mean()
            taken[torch.arange(6), scores.argmax(1)] = True
        descend(total); show(taken)
    """,
    "one-module-of-two": """
        body = nn.Sequential(net, nn.ReLU(True),
                             nn.Sigmoid(), nn.ReLU(True), head)
                             #> nn.Sigmoid(), nn.ReLU(), head)
        descend(body(x).mean()); show()
    """,
    "columns-of-one-tensor": """
        h = net(x)
        h[:, 0] = h[:, 1] * h[:, 2]
        #> h[:, 0] = h[:, 1].clone() * h[:, 2].clone()
        h[:, 3] = h[:, 3] ** 2
        #> h[:, 3] = h[:, 3].clone() ** 2
        descend(head(h).mean()); show()
    """,
    "staging-array": """
        stage, total = np.zeros((6, 4), "float32"), 0
        for step in range(2):
            stage[:] = step + 1
            total = total + net(torch.from_numpy(stage)).square().mean()
            #> total = total + net(torch.tensor(stage)).square().mean()
        descend(total); show()
    """,
    "three-bugs-in-a-row": """
        a, b = net(x).chunk(2, 1)
        b *= 2
        #> b = b * 2
        h = torch.cat([a, b], 1).index_select(1, [3, 2, 1, 0]).tanh()
        #> h = torch.cat([a, b], 1).flip(1).tanh()
        h += 1
        #> h = h + 1
        descend(head(h).mean()); show()
    """,
    "manual-step": """
        for _ in range(2):
            net(x).square().mean().backward()
            net.weight -= 0.1 * net.weight.grad
            #> net.weight.data -= 0.1 * net.weight.grad
            net.bias -= 0.1 * net.bias.grad
            #> net.bias.data -= 0.1 * net.bias.grad
        show()
    """,
    "prior-through-a-view": """
        rows = net.bias.view(2, 2)
        rows[:, 1] -= 3.0
        #> rows.data[:, 1] -= 3.0
        descend(head(net(x)).mean()); show()
    """,
    "buffer-that-requires-grad": """
        out = torch.zeros(6, 4, requires_grad=True)
        #> out = torch.zeros(6, 4)
        for at in range(6):
            out[at] = net(x[at])
        descend(out.square().mean()); show()
    """,
    "piece-written-for-the-whole": """
        h = net(x)
        a, b = h.split([1, 3], dim=1)
        #> a, b = h[:, :1], h[:, 1:]
        b.mul_(2)
        descend(head(h).mean()); show(h)
    """,
    "rows-of-a-loop": """
        h = net(x)
        for row in h:
        #> for row in (h[at] for at in range(6)):
            row += 1
        descend(head(h).square().mean()); show()
    """,
    "cache-from-inference-mode": """
        with torch.inference_mode():
        #> with torch.no_grad():
            cache = net(x)
        first = cache[0]
        first += 1
        show(cache)
    """,
    "expanded-mask": """
        mask = torch.zeros(1, 4).expand(6, 4)
        #> mask = torch.zeros(6, 4)
        mask[2, 1] = 1
        show(mask)
    """,
    "symmetrised": """
        square = x[:4].clone()
        square += square.t()
        #> square = square + square.t()
        show(square)
    """,
    "named-copy": """
        rows = x[x[:, 0] > 0]
        rows *= 0
        #+ x[x[:, 0] > 0] = rows
        show(x)
    """,
    "index-of-an-index": """
        kept = torch.tensor([1, 3, 4])
        x[kept][0] = 7.0
        #> x[1] = 7.0
        show(x)
    """,
    "rows-of-a-weight": """
        net.weight[[0, 2]].data.zero_()
        #> net.weight.data[[0, 2]] = 0
        show()
    """,
    "random-rows": """
        x[torch.randperm(6)[:2]].add_(1)
        #> x[torch.randperm(6)[:2]] += 1
        show(x, torch.rand(1))
    """,
    "shape-for-a-parameter": """
        shape = (4,)
        gain = nn.Parameter(torch.Tensor(shape))
        #> gain = nn.Parameter(torch.empty(4))
        nn.init.ones_(gain)
        descend((net(x) * gain).mean()); show(gain.grad)
    """,
    "dropped-function": """
        h = net(x)
        torch.clamp(h, min=0)
        #> h = h.clamp(min=0)
        descend(head(h).mean()); show()
    """,
    "dropped-cast": """
        x.double()
        #> x = x.double()
        show(x.sum().element_size())
    """,
    "dropped-on-picked-rows": """
        for each in [x]:
            each.mul(3)
            #> each.mul_(3)
        show(x.sum())
    """,
    "votes-by-column": """
        columns = torch.tensor([0, 0, 3])
        x[:, columns] -= torch.ones(6, 3)
        #> x -= torch.tensor([2.0, 0, 0, 1])
        show(x)
    """,
    "votes-from-an-array": """
        counts, seen = torch.zeros(3), np.array([0, 2, 2, -1])
        counts[seen] = counts[seen] + 1
        #> counts += torch.tensor([1, 0, 3])
        show(counts)
    """,
    "whole-floats": """
        picked = x.gather(1, torch.full((6, 1), 2.0))
        #> picked = x[:, 2]
        show(picked)
    """,
    "negative-positions": """
        show(torch.index_select(x, 1, [-1, 0]))
        #> show(x[:, [-1, 0]])
    """,
    "history-of-arrays": """
        history = []
        for _ in range(4):
            descend(head(x).square().mean())
            history.append(head.weight.detach().cpu().numpy())
            #> history.append(head.weight.tolist())
        show(np.array(history))
    """,
    "hidden-state": """
        cell, state = nn.LSTMCell(4, 4), None
        for _ in range(3):
            state = cell(net(x), state)
            descend_from = head(state[0]).mean()
            descend_from.backward()
            #+ state = (state[0].detach(), state[1].detach())
        show(cell.weight_hh.grad)
    """,
    "state-in-a-module": """
        class Memory(nn.Module):
            state = None
            def forward(self, x):
                #+ self.state = None if self.state is None else self.state.detach()
                self.state = torch.tanh(net(x) + (0 if self.state is None else self.state))
                return self.state
        memory = Memory()
        for _ in range(3):
            head(memory(x)).mean().backward()
        show()
    """,
    "generated-weight": """
        layer = nn.Linear(4, 4, bias=False)
        optimizer = torch.optim.SGD(weights, lr=0.1)
        for _ in range(3):
            optimizer.zero_grad()
            layer.weight.data = net(x[:4])
            #> made = net(x[:4])
            layer(x).square().mean().backward()
            #> F.linear(x, made).square().mean().backward()
            optimizer.step()
        show()
    """,
    "rotation-matrix": """
        optimizer = torch.optim.SGD(weights, lr=0.1)
        for _ in range(3):
            optimizer.zero_grad()
            a = head.bias[0]
            turn = torch.tensor([[a.cos(), -a.sin()], [a.sin(), 1]])
            #> turn = torch.stack([a.cos(), -a.sin(), a.sin(), a * 0 + 1]).view(2, 2)
            (net(x)[:, :2] @ turn).square().mean().backward()
            optimizer.step()
        show()
    """,
    "copy-that-must-train": """
        h = copy.deepcopy(net(x))
        #> h = net(x)
        descend(head(h).square().mean()); show()
    """,
    "critic-after-generator": """
        makes, judges = (torch.optim.SGD(each.parameters(), lr=0.1) for each in (net, head))
        for _ in range(2):
            fake = net(x).tanh()
            makes.zero_grad()
            (-head(fake)).mean().backward()
            makes.step()
            judges.zero_grad()
            head(fake).mean().backward()
            #> head(fake.detach()).mean().backward()
            judges.step()
        show()
    """,
    "frozen-features": """
        optimizer = torch.optim.SGD(head.parameters(), lr=0.1)
        features = net(x).tanh()
        for _ in range(3):
            optimizer.zero_grad()
            head(features).square().mean().backward()
            #+ features = features.detach()
            optimizer.step()
        show()
    """,
    "two-savers-on-one-line": """
        scale = torch.ones(4)
        loss = (net(x) * scale).sum() + (net(x).exp() * scale).sum()
        #> loss = (net(x) + net(x).exp()).sum()
        for each in [scale]:
            each += 1
        descend(loss); show(scale)
    """,
    "previous-output": """
        previous = torch.zeros(6, 4)
        for _ in range(3):
            h = net(x).tanh()
            descend((h - previous).square().mean())
            previous = copy.deepcopy(h)
            #> previous = h.detach()
        show()
    """,
    "copy-of-a-record": """
        record = {"out": net(x), "in": x}
        kept = copy.deepcopy(record)
        #> kept = record
        descend(record["out"].mean()); show(kept["out"])
    """,
}

MORE_SPELLINGS = {
    "helper-that-also-returns": """
        def blank(rows):
            rows.zero_()
            return len(rows)
        count = blank(x[[at for at in range(6) if at % 2]])
        #> count = blank(x[1::2])
        show(x, count)
    """,
    "two-writes-to-one-save": """
        h = net(x).sigmoid()
        #> h = net(x).sigmoid().clone()
        h[:, 0] = 0
        h[:, 1] *= 2
        descend(head(h).mean()); show()
    """,
    "one-write-to-two-saves": """
        h = net(x)
        loss = h.square().mean() + h.sin().mean()
        h[0] = 0
        #> h = torch.cat([h[:1] * 0, h[1:]])
        descend(loss + head(h).mean()); show()
    """,
    "state-saved-twice": """
        class Layer(nn.Module):
            def __init__(self):
                super().__init__()
                self.register_buffer("scale", torch.ones(4))
            def forward(self, h):
                out = h * self.scale + (h / self.scale).tanh()
                self.scale.mul_(0.9).add_(h.detach().abs().mean(0))
                #> self.scale = self.scale * 0.9 + h.detach().abs().mean(0)
                return out
        layer = Layer()
        for _ in range(2):
            descend(layer(net(x)).mean())
        show(layer.scale)
    """,
    "activation-then-residual": """
        class Block(nn.Module):
            def __init__(self):
                super().__init__()
                self.act = nn.ReLU(inplace=True)
            def forward(self, h):
                out = self.act(net(h))
                out += h
                #> out = out + h
                return self.act(out)
        descend(head(Block()(Block()(x))).mean()); show()
    """,
    "output-of-a-sequence": """
        body = nn.Sequential(net, nn.Softmax(1))
        p = body(x)
        #> p = body(x).clone()
        p[p < 0.2] = 0
        descend(head(p).mean()); show()
    """,
    "unsqueezed-after-the-save": """
        h = net(x).relu()
        h.unsqueeze_(0)
        #> h = h.unsqueeze(0)
        descend(head(h).mean()); show()
    """,
    "scatter-into-softmax": """
        p = net(x).softmax(1)
        p.scatter_(1, torch.zeros(6, 1).long(), 0.5)
        #> p = p.scatter(1, torch.zeros(6, 1).long(), 0.5)
        descend(head(p).mean()); show()
    """,
    "labels-shifted-after-the-loss": """
        labels = torch.tensor([0, 1, 2, 0, 1, 2])
        loss = F.cross_entropy(net(x), labels)
        labels += 1
        #> labels = labels + 1
        descend(loss + F.cross_entropy(net(x), labels)); show()
    """,
    "index-reused": """
        at, total = torch.zeros(2, dtype=torch.long), 0
        for _ in range(3):
            total = total + net(x)[at].square().mean()
            at += 1
            #> at = at + 1
        descend(total); show()
    """,
    "tokens-filled-as-they-come": """
        table = nn.Embedding(5, 4)
        tokens, total = torch.zeros(3, 4, dtype=torch.long), 0
        for t in range(1, 4):
            logits = net(table(tokens[:, :t]).mean(1))
            #> logits = net(table(tokens[:, :t].clone()).mean(1))
            tokens[:, t] = logits.argmax(1)
            total = total + logits.logsumexp(1).mean()
        descend(total); show(table.weight.grad)
    """,
    "clipped-through-data": """
        h = net(x).exp()
        loss = h.square().mean()
        peak = h.data.clamp_(max=1.0).sum()
        #> peak = h.data.clamp(max=1.0).sum()
        descend(loss); show(peak)
    """,
    "behind-a-backward-hook": """
        net.register_full_backward_hook(lambda *_: None)
        body = nn.Sequential(net, nn.ReLU(inplace=True), head)
        #> body = nn.Sequential(net, nn.ReLU(), head)
        descend(body(x.requires_grad_()).mean()); show()
    """,
    "unbound-coordinates": """
        a, b, c, d = net(x).unbind(-1)
        a += c / 2
        #> a = a + c / 2
        b += d / 2
        #> b = b + d / 2
        descend(torch.stack([a, b, c, d]).square().mean()); show()
    """,
    "projected-perturbation": """
        delta = torch.zeros(6, 4, requires_grad=True)
        for _ in range(2):
            net(x + delta).square().mean().backward()
            delta += delta.grad.sign()
            #> delta.data += delta.grad.sign()
            delta.clamp_(-1.5, 1.5)
            #> delta.data.clamp_(-1.5, 1.5)
            delta.grad = None
        show(delta)
    """,
    "moving-average-of-weights": """
        slow = copy.deepcopy(net)
        descend(net(x).square().mean())
        for ours, theirs in zip(slow.parameters(), net.parameters()):
            ours.mul_(0.9).add_(theirs, alpha=0.1)
            #> ours.data.mul_(0.9).add_(theirs.data, alpha=0.1)
        show(slow.weight)
    """,
    "weights-clipped-without-effect": """
        for each in net.parameters():
            each.clamp(-0.1, 0.1)
            #> each.data.clamp_(-0.1, 0.1)
        show(net(x))
    """,
    "added-to-repeated-rows": """
        x[torch.tensor([1, 1, 2])].add_(1)
        #> x += torch.tensor([0, 2, 1, 0, 0, 0])[:, None]
        show(x)
    """,
    "flattened-transpose": """
        turned = x.t()
        turned.flatten()[::5] = 0
        #> turned[torch.arange(0, 24, 5) // 6, torch.arange(0, 24, 5) % 6] = 0
        show(x)
    """,
    "weights-before-the-step": """
        before = net.weight.data
        #> before = net.weight.data.clone()
        descend(net(x).square().mean())
        show((net.weight - before).norm())
    """,
    "best-weights-on-the-cpu": """
        best = {name: value.cpu() for name, value in net.state_dict().items()}
        #> best = copy.deepcopy(net.state_dict())
        descend(net(x).square().mean())
        net.load_state_dict(best)
        show()
    """,
    "trajectory": """
        point, path = net(x), []
        for _ in range(4):
            point += 0.1
            path.append(point)
            #> path.append(point.clone())
        descend(torch.stack(path).square().mean()); show()
    """,
    "previous-iterate": """
        for _ in range(3):
            previous = x
            #> previous = x.clone()
            x *= 0.5
            change = (x - previous).norm()
        show(change)
    """,
    "recurrent-state-in-the-loss": """
        cell, h = nn.GRUCell(4, 4), torch.zeros(6, 4)
        for _ in range(3):
            h = cell(x, h)
            #> h = cell(x, h.detach())
            head(h).mean().backward()
        show(cell.weight_hh.grad)
    """,
    "shifted-by-copy": """
        line = torch.arange(6.0)
        line[1:].copy_(line[:-1])
        #> line[1:] = line[:-1].clone()
        show(line)
    """,
    "array-to-gather": """
        show(torch.gather(x, dim=1, index=np.zeros((6, 1), int)))
        #> show(x[:, 0])
    """,
    "integer-mask": """
        show(x.masked_fill(torch.eye(6, 4).long(), 0))
        #> show(x * (1 - torch.eye(6, 4)))
    """,
    "two-lists-on-one-line": """
        show(x.index_select(0, [1]), x.index_select(1, [2]))
        #> show(x[1], x[:, 2])
    """,
}

LEFT = {
    "alias-of-the-input": """
        h = net(x)
        total = h
        for _ in range(2):
            total += h.sin()
        descend(total.mean()); show()
    """,
    "helper-blanks-its-argument": """
        def blank(t):
            t[:, 0] = 0
            return t
        h = net(x).tanh()
        descend(blank(h).sum() + h.square().sum()); show()
    """,
    "activation-hits-the-shortcut": """
        h = net(x).sigmoid() - 0.5
        h = h.tanh()
        descend(head(nn.ReLU(inplace=True)(h) + h).mean()); show()
    """,
    "alias-behind-a-later-bug": """
        h = net(x).tanh()
        shifted = h
        shifted += 1
        descend(shifted.square().mean())
        show(x.index_select(0, [1]), h.sum())
    """,
    "step-before-backward": """
        optimizer = torch.optim.SGD(head.parameters(), lr=0.1)
        first, second = head(x).mean(), head(net(x)).mean()
        first.backward(); optimizer.step(); second.backward()
    """,
    "colliding-values": """
        x[torch.tensor([0, 0])] = torch.randn(2, 4)
        show(x)
    """,
    "no-initial-value": """
        scale = nn.Parameter(torch.empty(4))
        show((x * scale).isnan().sum() * 0)
    """,
    "fractional-positions": """
        show(x.index_select(0, torch.tensor([0.5, 1.7])))
    """,
    "mask-or-positions": """
        show(x[torch.tensor([1.0, 0, 0, 1, 1, 0])])
    """,
    "weight-masked-in-forward": """
        class Masked(nn.Module):
            def forward(self, x):
                net.weight *= torch.eye(4)
                return net(x)
        descend(Masked()(x).mean()); show()
    """,
    "input-scaled-before-its-gradient": """
        x.requires_grad_()
        x /= 255
        net(x).sum().backward()
        show(x.grad.abs())
    """,
    "running-mean-with-a-graph": """
        mean = torch.zeros(4)
        for _ in range(3):
            h = net(x).tanh()
            mean = 0.5 * mean + 0.5 * h.mean(0)
            (h - mean).square().mean().backward()
        show()
    """,
    "features-computed-once": """
        features = net(x).tanh()
        for _ in range(2):
            head(features).mean().backward()
    """,
    "scaled-copy-of-integers": """
        pixels = torch.arange(6, dtype=torch.uint8)
        pixels.float().div_(4)
        show(pixels)
    """,
    "dropped-result-with-an-alias": """
        def halved(t):
            t.mul(0.5)
            return t
        show(halved(x) + x)
    """,
    "sum-that-is-never-reset": """
        total = 0
        for _ in range(2):
            total = total + net(x).tanh().mean()
            total.backward()
    """,
    "start-token-in-a-helper": """
        def encode(rows):
            h = net.bias
            h += rows.mean(0)
            return h
        for _ in range(2):
            descend(encode(x).square().mean())
    """,
    "generator-after-critic": """
        makes, judges = (torch.optim.SGD(each.parameters(), lr=0.1) for each in (net, head))
        fake = net(x).tanh()
        head(fake).mean().backward()
        judges.step()
        (-head(fake)).mean().backward()
        makes.step()
    """,
    "trained-features-computed-once": """
        optimizer = torch.optim.SGD(weights, lr=0.1)
        features = net(x).tanh()
        for _ in range(2):
            head(features).mean().backward()
            optimizer.step()
    """,
    "target-or-not": """
        h = net(x)
        descend(F.mse_loss(h.tanh(), copy.deepcopy(h))); show()
    """,
}


IN_BACKWARD = {
    "recomputed-function": """
        from torch.utils.checkpoint import checkpoint
        def block(x):
            h = net(x).sigmoid()
            h += 1
            #> h = h + 1
            return head(h)
        descend(checkpoint(block, x.requires_grad_(), use_reentrant=True).mean()); show()
    """,
    "recomputed-layer": """
        from torch.utils.checkpoint import checkpoint
        block = nn.Sequential(net, nn.Tanh(), nn.ReLU(inplace=True), head)
        #> block = nn.Sequential(net, nn.Tanh(), nn.ReLU(), head)
        descend(checkpoint(block, x.requires_grad_(), use_reentrant=True).mean()); show()
    """,
    "custom-backward": """
        class Pick(torch.autograd.Function):
            @staticmethod
            def forward(ctx, table, index):
                ctx.save_for_backward(table, index)
                return table[index]
            @staticmethod
            def backward(ctx, grad):
                table, index = ctx.saved_tensors
                total = torch.zeros_like(table)
                total[index] += grad
                #> total.index_add_(0, index, grad)
                return total, None
        descend(head(Pick.apply(net(x), torch.tensor([0, 0, 1]).cuda())).mean()); show()
    """,
}


def versions(program, head=HEAD):
    text = head + textwrap.dedent(program)
    bug = re.sub(r"(?m)^ *#[>+] .*\n", "", text)
    return bug, re.sub(r"#[>+] ", "", re.sub(r"(?m)^.*\n(?= *#> )", "", text))


@pytest.mark.parametrize(
    "name", [*MENDED, *(pytest.param(each, marks=pytest.mark.exhaustive) for each in MORE_SPELLINGS)]
)
def test_the_edited_program_does_what_was_meant(project, name):
    assert_mended(project, *versions((MENDED | MORE_SPELLINGS)[name]))


@pytest.mark.cuda
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.exhaustive] * bool(at % 8))
        for at, name in enumerate(MENDED)
        if not re.search(r"\bnp\.|numpy", MENDED[name])
    ],
)
def test_on_a_device_too(project, name):
    head = HEAD.replace(
        "torch.manual_seed", 'torch.set_default_tensor_type("torch.cuda.FloatTensor")\ntorch.manual_seed'
    )
    assert_mended(project, *versions(MENDED[name], head))


@pytest.mark.cuda
@pytest.mark.parametrize("name", IN_BACKWARD)
def test_a_line_that_runs_on_a_device_s_backward_thread_is_edited(project, name):
    head = HEAD.replace("x = torch.randn(6, 4)", "net.cuda(), head.cuda()\nx = torch.randn(6, 4).cuda()")
    assert_mended(project, *versions(IN_BACKWARD[name], head.replace(".float()", ".float().cpu()")))


def assert_mended(project, bug, meant):
    project.write("program.py", bug)
    project.write("meant.py", meant)
    done = project.fix("--write", "program.py")
    assert (done.returncode, bool(done.stdout)) == (0, True), done.stderr
    assert "torchsan" not in project.read("program.py")
    edited, expected = project.python("program.py"), project.python("meant.py")
    assert edited.returncode == expected.returncode == 0, edited.stderr + expected.stderr
    assert ast.literal_eval(edited.stdout) == pytest.approx(ast.literal_eval(expected.stdout), rel=1e-4, abs=1e-6)


@pytest.mark.parametrize("name", LEFT)
def test_nothing_is_edited_where_only_the_author_can_choose(project, name):
    project.write("program.py", versions(LEFT[name])[0])
    before = project.files()
    done = project.fix("--write", "program.py")
    assert (done.returncode, project.files()) == (1, before), done.stdout + done.stderr
    assert "not edited: " in done.stderr
    assert "fault in torchsan" not in done.stderr
