"""Every server setting. Each is read from the variable BATCHGAUGE_ plus its name in capitals."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, SecretStr, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from batchgauge.config.runners import DeviceKind
from batchgauge.limits import MIB, Limits
from batchgauge_store.db.urls import parse_url
from batchgauge_store.queue.broker_url import parse_broker_url

CommaList = Annotated[list[str], NoDecode]
MIN_ADMIN_TOKEN_LENGTH = 8
_PUBLIC_URL = re.compile(
    r"https?://([\w.-]+|\[[\da-fA-F:]+\])(:\d{1,5})?(/[\w~-][\w.~-]*)*/*", re.ASCII
)
_STORAGE_URL = re.compile(r"s3://\w[\w.-]*(/[\w=-][\w.=-]*)*/*", re.ASCII)


class Settings(BaseSettings, Limits):
    model_config = SettingsConfigDict(
        env_prefix="BATCHGAUGE_", env_ignore_empty=True, hide_input_in_errors=True, frozen=False
    )

    data_dir: Path = Field(
        default=Path("batchgauge-data"),
        validate_default=True,
        description="Holds the artifacts, and the database and broker when they are embedded.",
    )
    database_url: str | None = Field(
        default=None,
        repr=False,
        description="A `postgresql://` or `sqlite:///` URL. Default: SQLite in the data folder.",
    )
    database_connections: int = Field(
        default=10, ge=1, description="The most database connections that one process opens."
    )
    broker_url: str | None = Field(
        default=None,
        repr=False,
        description="A `redis://`, `rediss://` or `sentinel://` URL. Default: the data folder.",
    )
    storage_url: str | None = Field(
        default=None,
        description="`s3://BUCKET/PREFIX` for artifacts. Default: the data folder.",
    )
    default_device: DeviceKind = Field(
        default="cuda", description="Where a job runs when its config names no device."
    )
    log_format: Literal["json", "text"] | None = Field(
        default=None, description="`json` or `text`. Default: text on a terminal, otherwise JSON."
    )
    log_level: Literal["debug", "info", "warning", "error"] = Field(
        default="info", description="The least severe messages that are logged."
    )

    admin_token: SecretStr | None = Field(
        default=None,
        description="A token of the owner `admin` with the admin scope. Turns tokens on.",
    )
    cors_origins: CommaList = Field(
        default=[], description="Origins whose pages may call the API, separated by commas."
    )

    public_url: str | None = Field(
        default=None,
        description="Where people reach the service, with any path prefix. Links are built on it.",
    )
    allow_proxy_without_tokens: bool = Field(
        default=False, description="Without tokens, take whoever a proxy forwards for an admin."
    )
    webhook_retry_s: float = Field(
        default=5, gt=0, description="The wait after a delivery's first failure. It then triples."
    )

    lease_s: float = Field(
        default=30, gt=0, description="A worker that is silent for this long loses its job."
    )
    max_attempts: int = Field(
        default=3, ge=1, description="How often a job is started before faults fail it."
    )
    fair_share_half_life_s: float = Field(
        default=3600, gt=0, description="How fast an owner's device time is forgotten."
    )
    retention_days: float | None = Field(
        default=None,
        gt=0,
        le=36_500,
        description="Delete jobs this long after they end, except each branch's current baseline.",
    )
    artifact_grace_s: float = Field(
        default=24 * 3600,
        ge=0,
        description="How long a file is kept after its last PUT or HEAD when no job uses it.",
    )
    min_free_bytes: int = Field(
        default=256 * MIB,
        ge=0,
        description="Uploads are refused rather than leave less free in the data folder.",
    )

    # Read by workers only.
    url: str | None = Field(
        default=None, description="The API, for a worker that does not share its data folder."
    )
    token: SecretStr | None = Field(default=None, description="That worker's token.")

    @field_validator("data_dir")
    @classmethod
    def _absolute(cls, folder: Path) -> Path:
        return folder.expanduser().absolute()

    @field_validator("database_url")
    @classmethod
    def _known_database(cls, url: str | None) -> str | None:
        if url is None:
            return None
        with suppress(ValueError):
            if re.match(r"postgres(ql)?(\+\w+)?://|sqlite:///[^:]", url) and parse_url(url):
                return url
        raise ValueError("must be postgresql://USER:PASSWORD@HOST[:PORT]/NAME or sqlite:///FILE")

    @field_validator("broker_url")
    @classmethod
    def _complete_broker(cls, url: str | None) -> str | None:
        if url is not None:
            parse_broker_url(url)
        return url

    @field_validator("storage_url")
    @classmethod
    def _known_storage(cls, url: str | None) -> str | None:
        if url is not None and not _STORAGE_URL.fullmatch(url):
            raise ValueError(
                "must be s3://BUCKET[/PREFIX], in letters, digits and . _ = -. "
                "The host and the keys go in AWS_ variables"
            )
        return url and url.rstrip("/")

    @field_validator("public_url")
    @classmethod
    def _plain_address(cls, url: str | None) -> str | None:
        if url is not None and not _PUBLIC_URL.fullmatch(url):
            raise ValueError(
                "must be http[s]://HOST[:PORT][/PREFIX], in letters, digits and . _ ~ -"
            )
        return url and url.rstrip("/")

    @field_validator("admin_token")
    @classmethod
    def _long_enough(cls, token: SecretStr | None) -> SecretStr | None:
        if token is not None and len(token) < MIN_ADMIN_TOKEN_LENGTH:
            raise ValueError("is too short to be a secret; make one with `openssl rand -hex 32`")
        return token

    @field_validator("cors_origins", mode="before")
    @classmethod
    def _split(cls, origins: object) -> object:
        if isinstance(origins, str):
            return [origin.strip().rstrip("/") for origin in origins.split(",") if origin.strip()]
        return origins

    @property
    def database(self) -> str:
        """The URL of the database in use."""
        return self.database_url or f"sqlite:///{self.data_dir / 'batchgauge.db'}"

    @property
    def limits(self) -> Limits:
        return Limits(**{name: getattr(self, name) for name in Limits.model_fields})
