"""Which terms of a loss reach which modules, and which optimizer steps them: the data, and its three formats.

Nothing here imports torch. `checks/flow_recording/` fills in a `FlowLog`, and `summary.py` makes a `Flow` of that.
"""

FLOW_FORMATS = ("text", "json", "html")
