"""Reads the environment for the settings, with errors that name the variable."""

import os
import re
import secrets
import sqlite3
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import environ
from django.core.exceptions import ImproperlyConfigured

MIN_KEY_LENGTH = 32


def number(name: str, default: int) -> int:
    text = os.environ.get(name) or str(default)
    if not text.isdecimal() or int(text) < 1:
        raise ImproperlyConfigured(f"{name} must be a whole number above 0; got {text!r}.")
    return int(text)


def words(name: str) -> list[str]:
    return os.environ.get(name, "").replace(",", " ").split()


def folder(name: str, default: str) -> Path:
    return Path(os.environ.get(name) or default).expanduser().absolute()


def master_keys(home: Path) -> list[str]:
    """The keys that all others derive from, newest first. One is generated on first use."""
    keys = words("REACH_MASTER_KEYS") or _key_file(home).read_text().split()
    if not keys or min(map(len, keys)) < MIN_KEY_LENGTH:
        raise ImproperlyConfigured(
            f"Each key in REACH_MASTER_KEYS or {home / 'master.key'} needs at least {MIN_KEY_LENGTH} characters."
        )
    retired = [key for key in keys if key.startswith("retired:")]
    if keys[0] in retired or not all(re.fullmatch(r"retired:[0-9a-f]{8}(:[0-9a-f]{64}){2}", key) for key in retired):
        raise ImproperlyConfigured("The first master key cannot be a retired one, and a retired one must be whole.")
    return keys


def _key_file(home: Path) -> Path:
    path = home / "master.key"
    if not path.exists():
        with tempfile.NamedTemporaryFile("w", dir=home) as draft:
            draft.write(secrets.token_urlsafe(48) + "\n")
            draft.flush()
            os.fsync(draft.fileno())
            # Linking never overwrites, so processes that start together agree on one key.
            with suppress(FileExistsError):
                os.link(draft.name, path)
    return path


def database(home: Path) -> dict[str, Any]:
    url = os.environ.get("REACH_DATABASE_URL", "")
    reuse = {"CONN_MAX_AGE": 600, "CONN_HEALTH_CHECKS": True}
    scheme, _, rest = url.partition("://")
    if scheme.partition("+")[0] in ("postgres", "postgresql"):
        config: dict[str, Any] = environ.Env.db_url_config(f"postgresql://{rest}")
        patience = {"connect_timeout": 3, "tcp_user_timeout": 10_000}
        return {**config, **reuse, "OPTIONS": patience | config.get("OPTIONS", {})}
    if url and scheme != "sqlite":
        raise ImproperlyConfigured("REACH_DATABASE_URL must begin with postgresql:// or sqlite:///.")
    if sqlite3.sqlite_version_info < (3, 35):
        raise ImproperlyConfigured(f"SQLite 3.35 or newer is needed; this Python has {sqlite3.sqlite_version}.")
    return {
        **reuse,
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": rest.removeprefix("/") or home / "reach.sqlite3",
        "OPTIONS": {
            "transaction_mode": "IMMEDIATE",
            "timeout": 10,
            # FULL: a commit survives a power cut, which "no answer without a record" needs.
            "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA secure_delete=FAST",
        },
    }
