"""Reads a database URL, in libpq's spelling or SQLAlchemy's."""

import re

import sqlalchemy as sa

_SEVERAL_HOSTS = re.compile(r"(postgres[\w+]*://(?:[^@]*@)?)([^/?@]*,[^/?@]*)([/?][^@]*)?")
_ADDRESS = re.compile(r"(?:\[(?P<ipv6>.+)\]|(?P<name>[^:]*))(?::(?P<port>\d+))?")


def parse_url(text: str) -> sa.URL:
    """Raises `ValueError`. Of several hosts, the one that takes writes is used."""
    try:
        if match := _SEVERAL_HOSTS.fullmatch(text):
            url = sa.make_url(match[1] + (match[3] or "")).update_query_dict({"host": match[2]})
        else:
            url = sa.make_url(text)
    except sa.exc.ArgumentError as error:
        raise ValueError("not a URL") from error
    if url.get_backend_name() == "sqlite":
        return url
    url = url.set(drivername="postgresql+psycopg")
    addresses = ",".join(url.normalized_query.get("host", ())).split(",")
    if len(addresses) == 1:
        return url
    ports = ",".join(url.normalized_query.get("port", ())).split(",")
    if len(ports) == 1:
        ports *= len(addresses)
    pairs = [_split(address, port) for address, port in zip(addresses, ports, strict=True)]
    return url.update_query_dict(
        {
            "host": ",".join(host for host, _ in pairs),
            "port": ",".join(port for _, port in pairs),
            "target_session_attrs": url.query.get("target_session_attrs", "read-write"),
        }
    )


def _split(address: str, port: str) -> tuple[str, str]:
    if match := _ADDRESS.fullmatch(address):
        return match["ipv6"] or match["name"], match["port"] or port or "5432"
    return address, port or "5432"  # An IPv6 address without brackets.
