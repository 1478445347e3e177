"""Python imports this as it starts, so the children of a process on the card have it too."""

import os
import traceback

try:
    from tests.simulated_card import installation

    installation.install()
except Exception:  # Python would only mention it, and go on with kernels that compute nothing
    traceback.print_exc()
    os._exit(1)
