"""Speed beside the peers, and the studies of coverage and size. Run from the repository's root."""

import os

# JAX would otherwise take most of a GPU's memory, and leave PyTorch none.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
