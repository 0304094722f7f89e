"""Keep files in a bucket, and remember which are damaged."""

import sqlalchemy as sa
from alembic import op

revision = "r005"
down_revision = "r004"


def upgrade() -> None:
    op.add_column("artifacts", sa.Column("generation", sa.Text()))
    op.add_column("artifacts", sa.Column("arriving_until", sa.DateTime(timezone=True)))
    op.add_column(
        "artifacts", sa.Column("damaged", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    op.create_table(
        "removals",
        sa.Column("key", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("key", name=op.f("removals_key")),
    )
