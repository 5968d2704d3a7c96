"""`protect()`, and the journal of overwritten values that it and `watch()` rest on.

Read in this order:

1. `save_hooks` gets each tensor that autograd saves, and `saving` makes a `Save` of it. `save` has its life cycle.
2. `listening_journal` is called before each write to a storage with live saves. `journal` then keeps the old values,
   as copies or in the storage's `log`.
3. `unpacking` gives the tensor back to backward. If it has changed, the checks get a `conflicts.Conflict`.

What backward reads although autograd never saved it is handled by `checkpoint_reads` and `ctx_attributes`.
"""
