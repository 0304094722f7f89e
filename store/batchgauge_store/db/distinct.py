"""A column's distinct values, in a time that does not grow with the number of rows."""

import sqlalchemy as sa


def distinct_values(column: sa.Column[str]) -> sa.CTE:
    """A table of them, as `value`, and one null. The column must lead an index.

    It hops along that index from each value to the next, where DISTINCT would read it all.
    """
    values = sa.select(sa.func.min(column).label("value")).cte(recursive=True)
    following = sa.select(sa.func.min(column)).where(column > values.c.value).scalar_subquery()
    return values.union_all(sa.select(following).where(values.c.value.is_not(None)))
