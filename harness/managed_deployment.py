"""Two APIs behind nginx, on PgBouncer and S3. No two of its processes share a data folder."""

import io
import os
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import sqlalchemy as sa

from batchgauge_store.blobs import artifacts
from batchgauge_store.db.tables import job_files
from batchgauge_store.errors import ArtifactLost
from batchgauge_store.store import Store
from harness.deployment import PACKAGE, Deployment
from harness.parts.managed import S3, PgBouncer
from harness.parts.nginx import Nginx
from harness.parts.servers import Postgres, Redis, free_port


class ManagedDeployment(Deployment):
    def __init__(
        self,
        folder: Path,
        postgres: Postgres,
        pooler: PgBouncer,
        redis: Redis,
        s3: S3,
        nginx: Nginx,
    ) -> None:
        self.postgres, self.pooler, self.redis = postgres, pooler, redis
        self.s3, self.nginx = s3, nginx
        os.environ.update({k: v for k, v in s3.variables().items() if k.startswith("AWS_")})
        super().__init__(
            folder,
            BATCHGAUGE_DATABASE_URL=pooler.before(postgres.create_database()),
            BATCHGAUGE_BROKER_URL=redis.url(),
            BATCHGAUGE_PUBLIC_URL=nginx.url,
            BATCHGAUGE_ADMIN_TOKEN="the-admin-token",
            **s3.variables(),
        )
        self.url = self.http.base_url = nginx.url

    def launch(self, workers: int) -> None:
        self.migrate()
        for number, port in enumerate(self.nginx.api_ports):
            name = f"api-{number}"
            self.start(name, "api", "--port", port, BATCHGAUGE_DATA_DIR=self.folder / name)
        for number in range(workers):
            name = f"worker-{number}"
            self.start_worker(name, BATCHGAUGE_DATA_DIR=self.folder / name)
        self.wait_until_ready(workers)

    def package(self, name: str) -> bytes:
        """Each job has a file of its own, so that no cache spares a worker the bucket."""
        content = io.BytesIO(PACKAGE.read_bytes())
        with zipfile.ZipFile(content, "a") as archive:
            archive.comment = name.encode()
        return content.getvalue()


@contextmanager
def managed_deployment(folder: Path) -> Iterator[ManagedDeployment]:
    with ExitStack() as stack:
        postgres = stack.enter_context(Postgres())
        others = PgBouncer(postgres), Redis(), S3(), Nginx([free_port(), free_port()])
        servers = [stack.enter_context(server) for server in others]
        yield stack.enter_context(ManagedDeployment(folder, postgres, *servers))


def check_files(store: Store) -> tuple[int, list[str]]:
    """Reads every file that a job uses. Returns their number, and those that are not intact."""
    with store.database.read() as connection:
        used = connection.scalars(sa.select(job_files.c.sha256).distinct()).all()
    broken = []
    for sha256 in used:
        try:
            artifacts.verify(store, artifacts.find(store, sha256, None))
        except ArtifactLost:
            broken.append(sha256)
    return len(used), broken
