"""Landlock: which files a process may open, and whom it may signal."""

import os
import stat
import struct
from collections.abc import Iterable
from enum import IntFlag
from pathlib import Path

from batchgauge_worker.sandbox.kernel import call

# These numbers are the same on every architecture.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = 1
_PATH_BENEATH = 1
_SCOPE_SIGNAL = 2

REFER_ABI = 2
TRUNCATE_ABI = 3
SIGNALS_ABI = 6


class Access(IntFlag):
    EXECUTE = 1 << 0
    WRITE_FILE = 1 << 1
    READ_FILE = 1 << 2
    READ_DIR = 1 << 3
    REMOVE_DIR = 1 << 4
    REMOVE_FILE = 1 << 5
    MAKE_CHAR = 1 << 6
    MAKE_DIR = 1 << 7
    MAKE_REG = 1 << 8
    MAKE_SOCK = 1 << 9
    MAKE_FIFO = 1 << 10
    MAKE_BLOCK = 1 << 11
    MAKE_SYM = 1 << 12
    REFER = 1 << 13
    TRUNCATE = 1 << 14


READ = Access.EXECUTE | Access.READ_FILE | Access.READ_DIR
WRITE = Access.WRITE_FILE | Access.TRUNCATE
OWN = ~(Access.MAKE_CHAR | Access.MAKE_BLOCK)
_ON_FILES = Access.EXECUTE | Access.READ_FILE | WRITE

Rule = tuple[Path, Access]


def kernel_abi() -> int:
    """0 when Landlock is missing, turned off or filtered out."""
    try:
        return call("syscall", _CREATE_RULESET, None, 0, _ASK_VERSION)
    except OSError:
        return 0


def restrict(rules: Iterable[Rule], abi: int) -> None:
    """Denies this thread, and all that it starts, whatever no rule allows."""
    handled = ~Access(0)
    if abi < REFER_ABI:
        handled &= ~Access.REFER
    if abi < TRUNCATE_ABI:
        handled &= ~Access.TRUNCATE
    attributes = struct.pack("=QQQ", handled, 0, _SCOPE_SIGNAL if abi >= SIGNALS_ABI else 0)
    ruleset = call("syscall", _CREATE_RULESET, attributes, len(attributes), 0)
    try:
        for path, access in rules:
            _allow(ruleset, path, access & handled)
        call("syscall", _RESTRICT_SELF, ruleset, 0)
    finally:
        os.close(ruleset)


def _allow(ruleset: int, path: Path, access: Access) -> None:
    try:
        target = os.open(path, os.O_PATH)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return
    try:
        if not stat.S_ISDIR(os.fstat(target).st_mode):
            access &= _ON_FILES
        if access:
            rule = struct.pack("=Qi", access, target)
            call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, rule, 0)
    finally:
        os.close(target)
