"""Allow dataset files."""

from alembic import op

revision = "r002"
down_revision = "r001"


def upgrade() -> None:
    with op.batch_alter_table("job_files") as table:
        table.drop_constraint(op.f("job_files_known_role"), type_="check")
        table.create_check_constraint(
            op.f("job_files_known_role"),
            "role IN ('package', 'sample', 'dataset', 'baseline', 'trace', 'timings', 'model')",
        )
