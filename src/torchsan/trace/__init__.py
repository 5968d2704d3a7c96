"""A running program as events. The only place that touches PyTorch's hooks and private names.

How one write, `x.add_(1)`, becomes a finding:

1. A `scope.Scope` has started the process's `tracer.WriteTracer` in this thread: `kernels.py` or `dispatch_mode.py`.
2. Before the operator runs, the tracer hands it to `write_operators.WritingOperator`, which knows its targets.
3. Each target's storage has a `StorageRecord`. If anyone has subscribed to it, a `writes.Write` is made.
4. `write_events.emit_before_write` sends that over the `bus`: first to the storage's `Guard`, which is a
   `ListeningJournal` of `undo/` and keeps the old values, and then to its write listeners, which are checks.
   `listeners.py` declares these events, and all others of this package.
5. A check, in the `runtime.py` of a folder of `kinds/`, files a finding with `Check.found`, at once or at a later
   event. If the write has changed a tensor that autograd saved, that event is the `Conflict` that `undo/` emits when
   backward asks for the tensor.

Calls come from a function mode (`calls.py`), saves from saved-tensor hooks (`hooks.py`), and all else from the
patches in `patch_table.py`.
"""
