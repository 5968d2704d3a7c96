"""What `run` and `check` both say of a container that repeats one tensor."""

REPEATED = "every item is the same tensor"
CHANGES_ALL = "so a write to one item changes them all"
