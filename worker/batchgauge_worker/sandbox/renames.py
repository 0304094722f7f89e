"""Renames between the job's own folders, where Landlock refuses them all.

Its first version (Linux 5.13 to 5.18) has no right that allows one, and answers as if the folders
were on two file systems. Caches such as Triton's write in one folder and rename into another, and
do not expect that. So Python's renames fall back to a copy, as `mv` does. The copy is checked by
Landlock like any other write, so the child gains nothing that it could not do itself.
"""

import errno
import functools
import os
import shutil
import uuid
from collections.abc import Callable
from pathlib import Path

_Name = str | bytes | os.PathLike[str] | os.PathLike[bytes]
_rename = os.rename


def copy_when_refused(folder: Path) -> None:
    """Has `os.rename` and `os.replace`, and so pathlib's too, work anywhere inside `folder`."""
    for name in ("rename", "replace"):
        setattr(os, name, _with_fallback(getattr(os, name), folder.resolve()))


def _with_fallback(rename: Callable[..., None], folder: Path) -> Callable[..., None]:
    @functools.wraps(rename)
    def rename_or_copy(
        src: _Name, dst: _Name, *, src_dir_fd: int | None = None, dst_dir_fd: int | None = None
    ) -> None:
        try:
            rename(src, dst, src_dir_fd=src_dir_fd, dst_dir_fd=dst_dir_fd)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            source, target = _locate(src, src_dir_fd), _locate(dst, dst_dir_fd)
            if not (source.is_relative_to(folder) and target.is_relative_to(folder)):
                raise
            _move(source, target)

    return rename_or_copy


def _locate(name: _Name, dir_fd: int | None) -> Path:
    """A link is renamed itself, so only the folders above it are resolved."""
    path = Path("." if dir_fd is None else f"/proc/self/fd/{dir_fd}", os.fsdecode(name))
    return path.parent.resolve() / path.name


def _move(source: Path, target: Path) -> None:
    """The target appears whole or not at all, as after a rename."""
    unfinished = target.with_name(f".{uuid.uuid4().hex}")
    try:
        if _is_folder(source):
            shutil.copytree(source, unfinished, symlinks=True)
        else:
            shutil.copy(source, unfinished, follow_symlinks=False)
        _rename(unfinished, target)
    finally:
        _remove(unfinished)
    _remove(source)


def _remove(path: Path) -> None:
    if _is_folder(path):
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()
