"""Installs the stand-in CUDA device in each Python process that has this folder on its PYTHONPATH."""

import os
import sys

# Only for this import, since the other folders of tests would hide a program's own modules.
sys.path.insert(0, os.path.dirname(os.path.dirname(os.path.dirname(__file__))))
try:
    import simcuda
finally:
    del sys.path[0]

simcuda.install()
