"""A zip file that is read within limits, and whose member names are never trusted as paths."""

import hashlib
import io
import re
import struct
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

from batchgauge.errors import InputError, LimitError
from batchgauge.limits import MIB, Limits
from batchgauge.quoting import quoted

_ENTRY_BYTES_ALLOWED = 512
_ESCAPES = re.compile(r"^/|^[A-Za-z]:/|(^|/)\.\.(/|$)")
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError, struct.error)
_SEND_AGAIN = "Export or copy it again, and compare checksums on both sides."


def is_zip(head: bytes) -> bool:
    """Also true of a zip that was cut short inside its first four bytes."""
    return bool(head) and any(magic.startswith(head[:4]) for magic in (b"PK\3\4", b"PK\5\6"))


@dataclass
class Allowance:
    """What an upload has used of its limits, the archives inside it included."""

    limits: Limits
    members: int = 0
    unpacked_bytes: int = 0

    def take(self, *, members: int = 0, unpacked_bytes: int = 0) -> None:
        self.members += members
        self.unpacked_bytes += unpacked_bytes
        if self.members > self.limits.max_archive_members:
            raise LimitError(
                "too_many_members",
                f"The archive is over the limit of {self.limits.max_archive_members:,} members "
                "(max_archive_members).",
                "Upload the model file alone.",
            )
        if self.unpacked_bytes > self.limits.max_unpacked_bytes:
            raise LimitError(
                "unpacked_too_large",
                f"Unpacked, the archive is over the limit of {self.limits.max_unpacked_bytes:,} "
                "bytes (max_unpacked_bytes).",
                "Upload the model file alone.",
            )


class _DirectoryGuard:
    """A file that refuses a huge zip directory before `zipfile` parses all of its entries.

    `zipfile` fetches the directory in one read. The count that a zip states may be false.
    """

    def __init__(self, file: IO[bytes], limits: Limits) -> None:
        self.armed = True
        self._file, self._limits = file, limits

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def read(self, size: int = -1) -> bytes:
        if not self.armed or size <= MIB:
            return self._file.read(size)
        Allowance(self._limits).take(members=size // _ENTRY_BYTES_ALLOWED)
        directory = self._file.read(size)
        Allowance(self._limits).take(members=directory.count(b"PK\1\2"))
        return directory


class Archive:
    """The files of a zip, by normalised name. The caller owns `file` and closes it."""

    def __init__(
        self, file: IO[bytes], subject: str, allowance: Allowance, *, verify: bool = True
    ) -> None:
        self.subject = subject
        """How error messages name this archive."""
        self.allowance = allowance
        self.verifies = verify
        self._verified: set[str] = set()
        self._members: dict[str, zipfile.ZipInfo] = {}
        length = file.seek(0, io.SEEK_END)
        try:
            guard = _DirectoryGuard(file, allowance.limits)
            self._zip = zipfile.ZipFile(guard)
            guard.armed = False
        except (*_DAMAGE, OSError):
            if not zipfile.is_zipfile(file):
                raise self._cut_short(file, length) from None
            raise self._damaged("its zip directory can't be read") from None
        infos = self._zip.infolist()
        allowance.take(members=len(infos), unpacked_bytes=sum(info.file_size for info in infos))
        # A truncated zip may still end with the directory of a model that is stored inside it.
        if min((info.header_offset for info in self._zip.infolist()), default=0) > 0:
            raise self._cut_short(file, length)
        for info in self._zip.infolist():
            if not 0 <= info.header_offset < length:
                raise self._damaged("its zip directory points outside the file")
            self._admit(info)

    def __contains__(self, name: object) -> bool:
        return name in self._members

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    @property
    def root(self) -> str:
        """The first member's top folder. torch keeps all of a model's records in one."""
        return next(iter(self), "").partition("/")[0]

    def under(self, folder: str, suffix: str) -> list[str]:
        return [name for name in self if name.startswith(folder) and name.endswith(suffix)]

    def size(self, name: str) -> int:
        return self._members[name].file_size

    def checksum(self, name: str) -> int:
        return self._members[name].CRC

    def find(self, ending: str) -> list[str]:
        """The members with this path in any folder, the shallowest first."""
        found = [name for name in self if f"/{name}".endswith(f"/{ending}")]
        return sorted(found, key=lambda name: (name.count("/"), name))

    def chunks(self, name: str, size: int = MIB) -> Iterator[bytes]:
        left = self.size(name)
        try:
            with self._zip.open(self._members[name]) as member:
                while chunk := member.read(size):
                    left -= len(chunk)
                    yield chunk
        except _DAMAGE:
            left = -1
        if left:
            raise self._damaged(f"{quoted(name)} in it does not match its checksum (CRC)")
        self._verified.add(name)

    def head(self, name: str, size: int) -> bytes:
        return next(self.chunks(name, size), b"")

    def read(self, name: str, max_bytes: int) -> bytes:
        if self.size(name) > max_bytes:
            raise LimitError(
                "member_too_large",
                f"{quoted(name)} in the archive is over the limit of {max_bytes:,} bytes.",
                "Upload the model file alone.",
            )
        return b"".join(self.chunks(name))

    def verify(self) -> None:
        """Read against its CRC each member that has not been read to its end."""
        for name in self if self.verifies else ():
            if name not in self._verified:
                for _ in self.chunks(name):
                    pass

    def _admit(self, info: zipfile.ZipInfo) -> None:
        # Windows PowerShell writes backslashes, and `zip -r x.zip .` may write a leading dot.
        name = info.filename.replace("\\", "/").removeprefix("./")
        if _ESCAPES.search(name):
            raise InputError(
                "unsafe_archive",
                f"{self.subject} has a member whose path leaves its folder: {quoted(name)}.",
                "Zip the folder again, with relative paths.",
            )
        folder, _, base = name.rpartition("/")
        if not base or base.startswith("._") or "__MACOSX" in folder.split("/"):
            return
        if info.flag_bits & 1:
            raise InputError(
                "invalid_package", f"{self.subject} is encrypted.", "Zip it without a password."
            )
        # The other methods can't be unpacked in bounded memory, and torch reads none of them.
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            method = zipfile.compressor_names.get(info.compress_type, "an unknown method")  # type: ignore[attr-defined]
            raise InputError(
                "invalid_package",
                f"{self.subject} is compressed with {method}.",
                "Upload the model file alone, or zip it with plain deflate.",
            )
        if self._members.setdefault(name, info).CRC != info.CRC:
            raise InputError(
                "ambiguous_package",
                f"{self.subject} has two different members called {quoted(name)}.",
                "Zip the folder again, into a new file.",
            )

    def _cut_short(self, file: IO[bytes], length: int) -> InputError:
        file.seek(0)
        digest = hashlib.sha256()
        while chunk := file.read(MIB):
            digest.update(chunk)
        return InputError(
            "truncated_file",
            f"{self.subject} is cut short: it starts as a zip archive, but ends after "
            f"{length} bytes (sha256 {digest.hexdigest()}).",
            _SEND_AGAIN,
        )

    def _damaged(self, problem: str) -> InputError:
        return InputError("damaged_file", f"{self.subject} is damaged: {problem}.", _SEND_AGAIN)
