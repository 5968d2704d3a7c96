"""Reads and rewrites the user's source, alike for `run`, `check` and `fix`. Nothing here imports torch.

Each command gets nodes in its own way: a running check from `running.node_of(site)`, a static rule from `point.code`
and `point.node`, and a proposer from `context.at(location)`. From there on all is shared. A rewrite gives changes to
the text, which `fix` applies and `help_line` words:

    code = code_of(node)
    changes = rewrites.out_of_place(code, node)
    Proposal("make a new tensor", changes)
    help_line("make a new tensor", changes, code, marked=node)  # make a new tensor: `x = x.add(1)`

A cure that only one kind needs is a function `(code, node) -> Iterator[Rewrite]` in that kind's folder, built from
the methods of `Code`. Then `Proposal(*rewrite)` and `help_line(*rewrite, code, marked)` cannot disagree.
"""
