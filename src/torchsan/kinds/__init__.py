"""One folder for each kind of finding. `findings/kind.py` says what a folder holds."""
