"""Keep the names of sample files."""

import sqlalchemy as sa
from alembic import op

revision = "r003"
down_revision = "r002"


def upgrade() -> None:
    op.add_column("job_files", sa.Column("filename", sa.Text()))
