"""What a child may open besides its own job: the system, Python and the GPU."""

import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from batchgauge_worker.sandbox.landlock import READ, WRITE, Access, Rule

# /etc is not readable as a whole, because secrets live there. In /proc, Landlock itself keeps
# other processes' memory, environment and descriptors shut.
_SYSTEM = (
    "/bin",
    "/etc/alternatives",
    "/etc/group",
    "/etc/ld.so.cache",
    "/etc/localtime",
    "/etc/nsswitch.conf",
    "/etc/os-release",
    "/etc/passwd",
    "/lib",
    "/lib64",
    "/proc",
    "/sbin",
    "/sys",
    "/usr",
    "/dev/random",
    "/dev/urandom",
)


def shared_rules(*, gpu: bool, extra: Sequence[Path], hidden: Sequence[Path]) -> list[Rule]:
    """Nothing under `hidden` is allowed, even where it lies inside an allowed folder."""
    libraries = [*os.environ.get("LD_LIBRARY_PATH", "").split(":"), os.environ.get("CUDA_HOME", "")]
    readable = [*_SYSTEM, sys.prefix, sys.base_prefix, *filter(os.path.isabs, libraries)]
    rules = [(path, READ) for path in (*map(Path, readable), *extra)]
    rules += [(Path(path), READ | WRITE) for path in ("/dev/null", "/dev/zero")]
    rules += _import_rules()
    if gpu:
        nodes = [*Path("/dev").glob("nvidia*"), Path("/dev/dxg")]
        rules += [(node, READ | WRITE) for node in nodes]
        # cuInit fails unless it can name its threads in /proc/self/task. Rules bind to inodes,
        # so only all of /proc covers the processes that the child has yet to fork.
        rules.append((Path("/proc"), WRITE))
    secret = [path.resolve() for path in hidden]
    return [(part, access) for path, access in rules for part in _without(path, secret)]


def _import_rules() -> Iterator[Rule]:
    for entry in map(Path, sys.path):
        if not os.access(entry, os.R_OK):
            continue
        if not entry.is_dir() or any(entry.glob("*.dist-info")):
            yield entry, READ
            continue
        # A checkout is on the path of an editable install, and may hold `.env` or `.git`.
        yield entry, Access.READ_DIR
        yield from ((module, READ) for module in entry.glob("*.py"))
        yield from ((init.parent, READ) for init in entry.glob("*/__init__.py"))


def _without(path: Path, hidden: Sequence[Path]) -> Iterator[Path]:
    """Landlock cannot deny, so a folder that holds a hidden path is allowed part by part."""
    path = path.resolve()
    if not any(secret.is_relative_to(path) for secret in hidden):
        yield path
    elif path not in hidden:
        for part in path.iterdir():
            if not part.is_symlink():
                yield from _without(part, hidden)
