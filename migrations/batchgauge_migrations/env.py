"""Alembic runs this, on the connection that `alembic_config` was given."""

from typing import Literal

from alembic import context
from sqlalchemy import TypeDecorator

from batchgauge_store.db.tables import metadata


def _plain_type(kind: str, item: object, _context: object) -> str | Literal[False]:
    """A revision must not import the store's types, which may change after it is written."""
    return f"sa.{item.impl!r}" if kind == "type" and isinstance(item, TypeDecorator) else False


context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=metadata,
    render_item=_plain_type,
)
context.run_migrations()
