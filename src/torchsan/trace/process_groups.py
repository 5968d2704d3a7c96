"""Keeps `destroy_process_group` from hanging because our saved-tensor hooks are on.

Each gloo operation holds a copy of its caller's hooks, so gloo's thread needs the GIL to free it. Older releases wait
for that thread in the group's destructor without giving up the GIL. A backend's own destructor does give it up, so it
is enough that the backend outlives its group.
"""

from typing import Any

import torch.distributed

from torchsan.trace import faults
from torchsan.trace.private import Function


def outliving_groups(original: Function) -> Function:
    def destroy_process_group(*args: Any, **kwargs: Any) -> Any:
        backends = []
        with faults.caught(faults.report):
            backends = _backends()
        try:
            return original(*args, **kwargs)
        finally:
            backends.clear()

    return destroy_process_group


def _backends() -> list[object]:
    groups = torch.distributed.distributed_c10d._world.pg_map
    return [group._get_backend(device) for group in groups for device in group._device_types]
