"""`python -m tests.simulated_card ARGS` runs `python ARGS` on the simulated card."""

import os
import sys

from . import environment, why_unavailable

if reason := why_unavailable():
    sys.exit(f"error: {reason}")
os.execve(sys.executable, [sys.executable, *sys.argv[1:]], os.environ | environment())
