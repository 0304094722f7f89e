"""kombu's filesystem transport, made safe for processes that may be killed at any moment."""

import time
import uuid
from pathlib import Path
from queue import Empty
from typing import Any

from kombu.transport import filesystem, virtual
from kombu.utils.json import dumps


class Channel(filesystem.Channel):
    # Routing tables stay in memory. kombu's shared file of them can be read half-written.
    supports_fanout = False
    get_table = virtual.Channel.get_table

    def _put(self, queue: str, payload: object, **kwargs: object) -> None:  # type: ignore[override]
        """Write, then rename: an empty message file would kill its reader."""
        name = f"{time.time_ns()}_{uuid.uuid4()}"
        draft = Path(self.data_folder_out, f"{name}.draft")
        try:
            draft.write_text(dumps(payload))
            draft.rename(draft.with_name(f"{name}.{queue}.msg"))
        finally:
            draft.unlink(missing_ok=True)

    def _get(self, queue: str, timeout: float | None = None) -> Any:
        try:
            return super()._get(queue)  # type: ignore[no-untyped-call]
        except ValueError:  # Cut short by a power failure.
            raise Empty from None


class Transport(filesystem.Transport):
    Channel = Channel
