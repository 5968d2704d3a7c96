"""Asks the bytecode whether the result of a call goes to a variable that is not loaded again.

This spares nearly every assignment the parsing of its file. It overlooks handlers and closures, so the source has the
last word.
"""

from __future__ import annotations

import dis
from functools import lru_cache
from types import CodeType

from torchsan.trace.sites import Instruction

_PASSED_OVER = "CALL", "EXTENDED_ARG"
_STORES = "STORE_FAST", "STORE_NAME"
_LOADS = "LOAD_FAST", "LOAD_NAME"
_ENDS = "RETURN_", "RAISE_", "RERAISE", "JUMP_FORWARD", "JUMP_BACKWARD"


def is_stored_in_vain(call: Instruction) -> bool:
    steps = _steps_of(call.code)
    following = (each for offset, each in steps.items() if offset > call.lasti)
    store, after = next((each for each in following if each[0].opname not in _PASSED_OVER), (None, 0))
    if store is None or store.opname not in _STORES:
        return False
    waiting, seen = [after], set()
    while waiting:
        if (offset := waiting.pop()) in seen or offset not in steps:
            continue
        seen.add(offset)
        step, after = steps[offset]
        names = step.argval if isinstance(step.argval, tuple) else (step.argval,)  # two accesses may be fused
        if step.opname.startswith(_LOADS) and store.argval in names and not _sets_attribute(steps[after][0]):
            return False
        if step.opcode in dis.hasjrel:
            waiting.append(step.argval)
        if not step.opname.startswith(_ENDS) and not (step.opname.startswith(_STORES) and store.argval in names):
            waiting.append(after)
    return True


def _sets_attribute(step: dis.Instruction) -> bool:
    return step.opname == "STORE_ATTR" or step.argval == "requires_grad_"


@lru_cache(maxsize=32)
def _steps_of(code: CodeType) -> dict[int, tuple[dis.Instruction, int]]:
    """Each instruction by its offset, with the offset of the next."""
    listed = list(dis.get_instructions(code))
    ends = [*(each.offset for each in listed[1:]), len(code.co_code)]
    return {each.offset: (each, end) for each, end in zip(listed, ends, strict=True)}
