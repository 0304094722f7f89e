"""The memory of all of this process's descendants."""

import threading
from contextlib import contextmanager, suppress

import psutil


@contextmanager
def watching_children():
    """Yields a list that fills with their proportional set size, mapped files included."""
    done, sizes = threading.Event(), [0]

    def watch():
        while not done.wait(0.05):
            with suppress(psutil.Error):
                children = psutil.Process().children(recursive=True)
                sizes.append(sum(child.memory_full_info().pss for child in children))

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield sizes
    finally:
        done.set()
