"""Keyset pagination: a page token is the number of the last row seen."""

import re
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from batchgauge.errors import InputError


def number_in(page_token: str) -> int:
    if not re.fullmatch("[0-9]{1,18}", page_token):
        raise InputError(
            "invalid_page_token",
            f"{page_token[:64]!r} is not a page token.",
            "Pass the `next_page_token` of the page before.",
        )
    return int(page_token)


def newest_first(
    connection: sa.Connection,
    query: sa.Select[Any],
    number: sa.ColumnElement[int],
    limit: int,
    page_token: str | None,
) -> tuple[Sequence[sa.Row[Any]], str | None]:
    """One page of `query`, which selects `number`, and the token of the next."""
    if page_token:
        query = query.where(number < number_in(page_token))
    rows = connection.execute(query.order_by(number.desc()).limit(limit + 1)).all()
    return rows[:limit], str(rows[limit - 1].number) if len(rows) > limit else None
