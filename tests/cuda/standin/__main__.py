"""Runs a command on a stand-in card: `python -m tests.cuda.standin batchgauge serve`."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.cuda.standin.build import build
from tests.cuda.standin.card import Card

if len(sys.argv) < 2:
    sys.exit(__doc__)
with tempfile.TemporaryDirectory() as folder:
    card = Card(build(), Path(folder, "card"))
    environment = os.environ | card.service_environment | {"PYTHON": sys.executable}
    sys.exit(subprocess.call(sys.argv[1:], env=environment))
