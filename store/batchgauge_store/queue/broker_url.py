"""Turns BATCHGAUGE_BROKER_URL into what Celery takes."""

from typing import Any
from urllib.parse import parse_qsl, urlencode

_SENTINEL_KEYS = ("master_name", "sentinel_username", "sentinel_password")
_TIMEOUTS = {"socket_connect_timeout": 1, "socket_timeout": 5}


def parse_broker_url(text: str) -> tuple[str, dict[str, Any]]:
    """The URL, and the transport's options. Raises `ValueError`."""
    urls = []
    sentinel: dict[str, str] = {}
    for each in text.split(";"):
        address, _, query = each.partition("?")
        options = dict(parse_qsl(query))
        if address.lower().startswith("rediss://"):
            # Left to itself, kombu accepts any certificate.
            demand = options.get("ssl_cert_reqs", "required").lower().removeprefix("cert_")
            if demand not in ("none", "optional", "required"):
                raise ValueError("must have `required` or `none` as its ssl_cert_reqs")
            options["ssl_cert_reqs"] = demand
            options.setdefault("ssl_check_hostname", str(demand != "none"))
        sentinel |= {key: options.pop(key) for key in _SENTINEL_KEYS if key in options}
        urls.append(f"{address}?{urlencode(options)}" if options else address)
    if not text.startswith("sentinel://"):
        return ";".join(urls), dict(_TIMEOUTS)
    if "master_name" not in sentinel:
        raise ValueError("must name Sentinel's master: add ?master_name=NAME")
    master = sentinel.pop("master_name")
    sign_in = {key.removeprefix("sentinel_"): value for key, value in sentinel.items()}
    transport = {"master_name": master, "sentinel_kwargs": _TIMEOUTS | sign_in}
    return ";".join(urls), _TIMEOUTS | transport
