"""Bearer tokens and sign-in sessions. The secrets are random, so a plain hash keeps them safe."""

import hashlib
import hmac
import re
import secrets
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

import sqlalchemy as sa

from batchgauge.errors import InputError
from batchgauge.record import Record
from batchgauge_store.db.database import now
from batchgauge_store.db.tables import sessions, tokens
from batchgauge_store.errors import NotFound
from batchgauge_store.store import Store

Scope = Literal["read", "submit", "worker", "admin"]

SESSION_LIFE = timedelta(days=7)

_GRANT = (tokens.c.owner, tokens.c.scope, tokens.c.id)
_BY_DIGEST = sa.select(*_GRANT).where(
    tokens.c.digest == sa.bindparam("digest"), tokens.c.revoked_at.is_(None)
)
_ANY = sa.select(tokens.c.id).limit(1)


@dataclass(frozen=True)
class Grant:
    """The owner and scope that a token or session grants."""

    owner: str
    scope: Scope
    token_id: str | None = None


_ADMIN = Grant("admin", "admin")


class Token(Record):
    id: str
    owner: str
    scope: Scope
    created_at: datetime
    revoked_at: datetime | None = None


def create(store: Store, owner: str, scope: Scope) -> tuple[Token, str]:
    """The token and its secret, which cannot be read again."""
    if not re.fullmatch(r"\w[\w.@+/-]{0,99}", owner):
        raise InputError(
            "invalid_owner",
            f"{owner[:100]!r} cannot be an owner's name.",
            "Use up to 100 letters, digits and . _ @ + / -, starting with a letter or a digit.",
        )
    secret = f"bg_{secrets.token_urlsafe(32)}"
    with store.database.write() as connection:
        token = Token(id=secrets.token_hex(4), owner=owner, scope=scope, created_at=now(connection))
        connection.execute(sa.insert(tokens).values(**token.model_dump(), digest=_digest(secret)))
    return token, secret


def list_tokens(store: Store) -> list[Token]:
    with store.database.read() as connection:
        rows = connection.execute(sa.select(tokens).order_by(tokens.c.created_at))
        return [Token.model_validate(row, from_attributes=True) for row in rows]


def revoke(store: Store, token_id: str) -> None:
    with store.database.write() as connection:
        moment = sa.func.coalesce(
            tokens.c.revoked_at, sa.literal(now(connection), tokens.c.revoked_at.type)
        )
        statement = sa.update(tokens).where(tokens.c.id == token_id).values(revoked_at=moment)
        if not connection.execute(statement).rowcount:
            raise NotFound(
                "token_not_found",
                f"There is no token with the id {token_id[:8]!r}.",
                "`batchgauge token list` shows the ids.",
            )


def find(store: Store, secret: str) -> Grant | None:
    admin = store.settings.admin_token
    if admin and hmac.compare_digest(_digest(secret), _digest(admin.get_secret_value())):
        return _ADMIN
    with store.database.read() as connection:
        row = connection.execute(_BY_DIGEST, {"digest": _digest(secret)}).first()
    return Grant(*row) if row else None


def open_session(store: Store, token_secret: str) -> str | None:
    """A secret for a browser's cookie, which ends with its token. None for a wrong token."""
    grant = find(store, token_secret)
    if grant is None:
        return None
    secret = secrets.token_urlsafe(32)
    digest = _digest(secret) if grant.token_id else _admin_digest(store, secret)
    with store.database.write() as connection:
        moment = now(connection)
        connection.execute(sa.delete(sessions).where(sessions.c.expires_at < moment))
        row = {"digest": digest, "token_id": grant.token_id, "expires_at": moment + SESSION_LIFE}
        connection.execute(sa.insert(sessions), row)
    return secret


def find_session(store: Store, secret: str) -> Grant | None:
    query = sa.select(*_GRANT).select_from(sessions.outerjoin(tokens))
    query = query.where(_is_session(store, secret), tokens.c.revoked_at.is_(None))
    with store.database.read() as connection:
        row = connection.execute(query.where(sessions.c.expires_at > now(connection))).first()
    if row is None:
        return None
    return Grant(*row) if row.id else _ADMIN


def close_session(store: Store, secret: str) -> None:
    with store.database.write() as connection:
        connection.execute(sa.delete(sessions).where(_is_session(store, secret)))


def in_use(store: Store) -> bool:
    """Revoked tokens count: revoking the last one must not open the service to everyone."""
    if store.settings.admin_token is not None:
        return True
    with store.database.read() as connection:
        return connection.scalar(_ANY) is not None


def _is_session(store: Store, secret: str) -> sa.ColumnElement[bool]:
    return sessions.c.digest.in_([_digest(secret), _admin_digest(store, secret)])


def _admin_digest(store: Store, secret: str) -> str:
    """It depends on the admin token, so that changing the token ends its sessions."""
    admin = store.settings.admin_token
    key = admin.get_secret_value() if admin else ""
    return hmac.new(key.encode(), secret.encode(errors="replace"), "sha256").hexdigest()


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
