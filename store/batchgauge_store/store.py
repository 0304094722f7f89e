"""The handle that every function of this package takes first."""

from typing import TYPE_CHECKING, Self

from batchgauge_store.blobs.local import ArtifactFolder
from batchgauge_store.blobs.storage import Storage
from batchgauge_store.db.database import Database
from batchgauge_store.errors import Refused
from batchgauge_store.queue.wakeups import Waker
from batchgauge_store.settings import Settings

if TYPE_CHECKING:
    from batchgauge_store.blobs.bucket import Bucket


class Store:
    """Connects when first used. Threads may share one; a forked process needs its own."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.database = Database(settings.database, settings.database_connections)
        self.folder = ArtifactFolder(settings.data_dir / "artifacts", settings.min_free_bytes)
        """Where uploads arrive, and without a bucket, where they stay."""
        self.bucket = _open_bucket(settings.storage_url) if settings.storage_url else None
        self.storage: Storage = self.bucket or self.folder
        self.short_until = 0.0
        """On the monotonic clock: until then, collection takes room to be short."""
        self.waker = Waker(settings)

    def close(self) -> None:
        self.waker.close()
        self.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()


def _open_bucket(url: str) -> "Bucket":
    try:
        from batchgauge_store.blobs.bucket import Bucket
    except ModuleNotFoundError as error:
        raise Refused(
            "storage_unavailable",
            f"BATCHGAUGE_STORAGE_URL needs {error.name}.",
            "Run: pip install 'batchgauge[s3]'",
        ) from error
    return Bucket(url)
