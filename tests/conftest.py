import os
from collections.abc import Iterator
from pathlib import Path

import pytest

from batchgauge_migrations import upgrade
from batchgauge_store.settings import Settings
from batchgauge_store.store import Store
from harness.api import Api, serving
from harness.parts.managed import S3, PgBouncer
from harness.parts.nginx import Nginx
from harness.parts.servers import Postgres, Redis
from harness.profiler import Profiler, open_profiler

# These need other packages, or built images. Their scripts name them, which overrides this.
collect_ignore = ["cuda", "images", "lowest"]

# The developer's own service must never be what a test talks to.
for _name in Settings.model_fields:
    os.environ.pop(f"BATCHGAUGE_{_name.upper()}", None)

# Tests run side by side, and OpenMP's threads spin while they wait for each other.
os.environ["OMP_NUM_THREADS"] = "1"
# Or each job that compiles first spends ten seconds trying out the CPU's instruction sets.
os.environ["TORCHINDUCTOR_VEC_ISA_OK"] = "1"


def _require(server: type[Postgres | Redis | Nginx | PgBouncer | S3]) -> None:
    if server.program() is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(server.INSTALL)


@pytest.fixture(scope="session")
def nginx_installed() -> None:
    _require(Nginx)


@pytest.fixture(scope="session")
def postgres() -> Iterator[Postgres]:
    """Shared by all tests. One that stops it must start it again."""
    _require(Postgres)
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def redis_server() -> Iterator[Redis]:
    """Shared by all tests. One that stops it must start it again."""
    _require(Redis)
    with Redis() as server:
        yield server


@pytest.fixture(scope="session")
def pgbouncer(postgres: Postgres) -> Iterator[PgBouncer]:
    _require(PgBouncer)
    with PgBouncer(postgres) as server:
        yield server


@pytest.fixture(scope="session")
def s3() -> Iterator[S3]:
    _require(S3)
    with S3() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request: pytest.FixtureRequest, tmp_path: Path) -> str:
    """An empty database of each kind."""
    if request.param == "postgres":
        return request.getfixturevalue("postgres").create_database()
    return f"sqlite:///{tmp_path}/data/batchgauge.db"


@pytest.fixture
def store(database_url: str, tmp_path: Path) -> Iterator[Store]:
    upgrade(database_url)
    settings = Settings(data_dir=tmp_path / "data", database_url=database_url, default_device="cpu")
    with Store(settings) as opened:
        yield opened


@pytest.fixture
def api(tmp_path: Path) -> Iterator[Api]:
    """The API on SQLite, with no worker."""
    settings = Settings(data_dir=tmp_path / "data", default_device="cpu")
    upgrade(settings.database)
    with serving(settings) as client:
        yield client


@pytest.fixture
def api_on_each_database(database_url: str, tmp_path: Path) -> Iterator[Api]:
    settings = Settings(
        data_dir=tmp_path / "data",
        database_url=database_url,
        default_device="cpu",
        webhook_retry_s=0.02,
    )
    upgrade(database_url)
    with serving(settings) as client:
        yield client


@pytest.fixture(scope="session")
def profiler(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Profiler]:
    """The real child on the CPU, with no service around it."""
    with open_profiler(tmp_path_factory.mktemp("profiler")) as opened:
        yield opened


@pytest.fixture(scope="session")
def fake_clock_profiler(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Profiler]:
    """The same, but a call's time follows from the size of the model's file."""
    folder = tmp_path_factory.mktemp("profiler")
    with open_profiler(folder, module="harness.children.fake_clock") as opened:
        yield opened
