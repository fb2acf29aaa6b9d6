"""Runs a command under wine, and meanwhile does on Linux what its tests ask through `support.host`."""

import os
import subprocess
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from support import host

with host.serving() as variables:
    sys.exit(subprocess.call(sys.argv[1:], env=os.environ | variables))
