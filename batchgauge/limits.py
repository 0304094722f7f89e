"""How much one request may ask for. Each limit is also a setting of the service."""

from pydantic import BaseModel, ConfigDict, Field

MIB = 1 << 20
GIB = 1 << 30


class Limits(BaseModel):
    model_config = ConfigDict(frozen=True)

    max_upload_bytes: int = Field(default=16 * GIB, gt=0, description="The files of one request.")
    max_unpacked_bytes: int = Field(default=32 * GIB, gt=0, description="An archive, unpacked.")
    max_archive_members: int = Field(default=100_000, gt=0, description="Members of an archive.")
    max_config_bytes: int = Field(default=MIB, gt=0, description="A config.")
    max_config_depth: int = Field(default=32, gt=0, description="A config's nesting.")
    max_points: int = Field(default=10_000, gt=0, description="Points in one job.")
    max_timeout_s: float = Field(
        default=24 * 3600, gt=0, description="The largest `timeout_s` of a job."
    )
    max_log_bytes: int = Field(
        default=10 * MIB, gt=0, description="The log that is kept of one job."
    )
    max_queued_jobs: int = Field(default=1_000, gt=0, description="Queued jobs of one owner.")


DEFAULT_LIMITS = Limits()
