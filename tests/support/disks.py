"""A disk that a test can fill."""

import subprocess
from contextlib import contextmanager

import pytest


@contextmanager
def small_disk(folder):
    folder.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", folder]
    if subprocess.run(mount, capture_output=True, check=False).returncode:
        pytest.skip("A disk that can be filled needs the right to mount a tmpfs.")
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)
