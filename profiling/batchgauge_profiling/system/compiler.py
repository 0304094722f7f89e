"""The C++ compiler that Inductor needs."""

import shutil

from batchgauge.errors import ModelError
from batchgauge_profiling.failures import MISSING_LIBRARY


def require_compiler(user: str) -> None:
    if not any(map(shutil.which, ("g++", "clang++", "c++"))):
        raise ModelError(
            MISSING_LIBRARY, f"{user} needs a C++ compiler.", "Install g++ on the worker."
        )
