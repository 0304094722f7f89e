"""What the service says of itself."""

from typing import Literal

from pydantic import Field

from batchgauge.record import Record


class Health(Record):
    status: Literal["ok"] = "ok"


class About(Record):
    version: str
    public_url: str | None
    max_upload_bytes: int
    tokens_in_use: bool
    owner: str = Field(description="The caller's.")
    scope: str = Field(description="The caller's.")
