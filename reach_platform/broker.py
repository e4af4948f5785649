"""The broker's URL as Celery needs it, which reads fewer forms than redis-py and checks no certificate unasked."""

import ssl
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit


def of_redis(url: str) -> str:
    """The broker on the Redis that redis-py finds at `url`."""
    parts = urlsplit(url)
    options = dict(parse_qsl(parts.query))
    user = quote(unquote(parts.username or "") or options.get("username", ""), safe="")
    password = quote(unquote(parts.password or "") or options.get("password", ""), safe="")
    login = f"{user}:{password}@" if user or password else ""
    if parts.scheme == "unix":
        return f"redis+socket://{login}{parts.path}?virtual_host={options.get('db', 0)}"
    tls = urlencode({name: value for name, value in options.items() if name.startswith("ssl_")})
    database = options.get("db") or parts.path.strip("/")
    return f"{parts.scheme}://{login}{parts.netloc.rpartition('@')[2]}/{database}?{tls}".removesuffix("?")


def configuration(urls: str) -> dict[str, Any]:
    is_amqps = urls.startswith("amqps:")
    return {
        "broker_url": ";".join(map(_verified, urls.split(";"))),
        "broker_use_ssl": is_amqps and {"cert_reqs": ssl.CERT_REQUIRED, "server_hostname": None},
    }


def _verified(url: str) -> str:
    """In the URL, because any TLS option there displaces `broker_use_ssl`."""
    if not url.startswith("rediss:"):
        return url
    address, _, query = url.partition("?")
    return f"{address}?{urlencode({'ssl_cert_reqs': 'required', **dict(parse_qsl(query))})}"
