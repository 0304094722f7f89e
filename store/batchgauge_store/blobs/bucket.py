"""Artifacts in an S3-compatible bucket. obstore reads the credentials from AWS_ variables."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

from obstore.exceptions import BaseError, PermissionDeniedError, UnauthenticatedError
from obstore.store import S3Store

from batchgauge.limits import MIB
from batchgauge_store.blobs.storage import Stored
from batchgauge_store.errors import DiskFull, Refused, Unavailable

log = logging.getLogger(__name__)

_PART_BYTES = 8 * MIB
_PARTS_AT_A_TIME = 3
_MOST_PARTS = 9_000  # S3 takes 10,000.

_NO_BUCKET = (
    "The service's S3 bucket does not exist.",
    "Have an operator create it, or correct BATCHGAUGE_STORAGE_URL and AWS_ENDPOINT_URL.",
)
_DENIED = (
    "The service's S3 storage refused its credentials.",
    "Have an operator check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and the bucket's policy.",
)
# obstore has one class for most errors. For each message: the cause, and the cure.
_WRONG_SETTINGS = {
    r"NoSuchBucket": _NO_BUCKET,
    r"AccessDenied|InvalidAccessKeyId|SignatureDoesNotMatch|ExpiredToken|403 Forbidden": _DENIED,
    r"AuthorizationHeaderMalformed|PermanentRedirect|incorrectly configured region": (
        "The service's S3 bucket is in another region.",
        "Have an operator set AWS_REGION.",
    ),
    r"InvalidCertificate|invalid peer certificate": (
        "The certificate of the service's S3 storage cannot be verified.",
        "Have an operator check AWS_ENDPOINT_URL, and set SSL_CERT_FILE for a private CA.",
    ),
}


class Bucket:
    """Every method raises `Unavailable` in an outage, and `Refused` for a wrong setting."""

    def __init__(self, url: str) -> None:
        self.url = url
        name, _, prefix = url.removeprefix("s3://").partition("/")
        # Compose passes an unset variable as an empty one, which obstore would take at its word.
        for variable in [k for k, value in os.environ.items() if k[:4] == "AWS_" and not value]:
            del os.environ[variable]
        endpoints = [os.getenv(f"AWS_ENDPOINT{end}", "") for end in ("", "_URL", "_URL_S3")]
        if not all(re.fullmatch(r"https?://[^\s/]\S*", each) for each in endpoints if each):
            raise Refused(
                "storage_unavailable",
                "AWS_ENDPOINT_URL is not a URL.",
                "Give it as https://HOST[:PORT].",
            )
        try:
            self._store = S3Store(
                name,
                prefix=prefix or None,
                client_options={
                    "allow_http": any(each.startswith("http://") for each in endpoints),
                    "connect_timeout": timedelta(seconds=3),
                    "timeout": timedelta(seconds=30),
                },
                # Brief, since a request is waiting. Clients and workers wait out longer outages.
                retry_config={
                    "backoff": {
                        "init_backoff": timedelta(seconds=0.1),
                        "max_backoff": timedelta(seconds=1),
                        "base": 2,
                    },
                    "max_retries": 3,
                    "retry_timeout": timedelta(seconds=10),
                },
            )
        except BaseError as error:
            raise Refused(
                "storage_unavailable",
                f"The S3 settings cannot be used: {_first_line(error)}.",
                "Check the AWS_ variables.",
            ) from error

    def size_of(self, file: Stored) -> int | None:
        try:
            with _errors_named():
                return self._store.head(file.key)["size"]
        except FileNotFoundError:
            return None

    def read(self, file: Stored, start: int = 0, end: int | None = None) -> Iterator[bytes]:
        """A request for each part, so that a slow reader meets no timeout."""
        size_bytes = self.size_of(file)
        if size_bytes is None:
            raise FileNotFoundError(file.key)
        end = size_bytes if end is None else min(end, size_bytes)
        for first in range(start, end, _PART_BYTES):
            stop = min(first + _PART_BYTES, end)
            with _errors_named():
                part = self._store.get_range(file.key, start=first, end=stop)
            view = memoryview(part)
            for offset in range(0, len(view), MIB):
                yield bytes(view[offset : offset + MIB])

    def write(self, file: Stored, source: Path) -> None:
        """Atomic, and in bounded memory."""
        part_bytes = max(_PART_BYTES, file.size_bytes // _MOST_PARTS)
        with source.open("rb") as content:
            try:
                with _errors_named():
                    self._store.put(
                        file.key, content, chunk_size=part_bytes, max_concurrency=_PARTS_AT_A_TIME
                    )
            except FileNotFoundError as error:  # The store has forgotten a multipart upload.
                raise _outage(error) from error

    def remove(self, key: str) -> None:
        try:
            with _errors_named():
                self._store.delete(key)
        except FileNotFoundError:
            return

    def require_reachable(self) -> None:
        """A listing, because the 404 of a HEAD does not say whether the bucket exists."""
        try:
            with _errors_named():
                self._store.list_with_delimiter("nothing")
        except FileNotFoundError as error:
            raise Refused("storage_unavailable", *_NO_BUCKET) from error


@contextmanager
def _errors_named() -> Iterator[None]:
    try:
        yield
    except (BaseError, OSError) as error:
        if isinstance(error, FileNotFoundError) and "NoSuchBucket" not in str(error):
            raise
        raise _outage(error) from error


def _outage(error: Exception) -> Unavailable:
    # obstore's message names the host and the bucket, so it is logged and not returned.
    log.warning("The S3 storage failed: %s", _first_line(error))
    if re.search(r"QuotaExceeded|StorageFull|507 Insufficient", str(error)):
        return DiskFull("files in the bucket")
    for pattern, words in _WRONG_SETTINGS.items():
        if re.search(pattern, str(error)):
            return Refused("storage_unavailable", *words)
    if isinstance(error, PermissionDeniedError | UnauthenticatedError):
        return Refused("storage_unavailable", *_DENIED)
    return Unavailable(
        "storage_unavailable",
        "The service's S3 storage is not answering.",
        "Try again shortly. If it lasts, check the storage, AWS_ENDPOINT_URL and the credentials.",
    )


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
