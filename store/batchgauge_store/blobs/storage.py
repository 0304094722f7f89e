"""What the folder and a bucket have in common: reading the files that they keep."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True)
class Stored:
    """A file, as its row describes it."""

    sha256: str
    size_bytes: int
    generation: str | None = None
    damaged: bool = False

    @property
    def key(self) -> str:
        """Its name in a bucket. A file that is collected and sent again gets another.

        A DELETE that timed out may still arrive at any time, and must not hit the new copy.
        """
        return f"{self.sha256}-{self.generation}" if self.generation else self.sha256


class Storage(Protocol):
    def size_of(self, file: Stored) -> int | None:
        """None if the file is not there."""

    def read(self, file: Stored, start: int = 0, end: int | None = None) -> Iterator[bytes]:
        """The bytes from `start` to just before `end`. Raises `FileNotFoundError`."""
