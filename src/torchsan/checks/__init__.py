"""The engine of `run` and `watch`: it starts the runtime checks of the kinds, and has what they share."""
