"""The handle that every function of this package takes first."""

from typing import Self

from batchgauge_store.blobs.local import ArtifactFolder
from batchgauge_store.db.database import Database
from batchgauge_store.queue.wakeups import Waker
from batchgauge_store.settings import Settings


class Store:
    """Connects when first used. Threads may share one; a forked process needs its own."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.database = Database(settings.database, settings.database_connections)
        self.folder = ArtifactFolder(settings.data_dir / "artifacts", settings.min_free_bytes)
        self.waker = Waker(settings)

    def close(self) -> None:
        self.waker.close()
        self.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()
