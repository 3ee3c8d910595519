"""`python -m tidecell`, for when the environment's `bin` is not on PATH."""

import os
import sys

from ._connection import packaged_binary

os.execv(packaged_binary(), ["tidecell", *sys.argv[1:]])
