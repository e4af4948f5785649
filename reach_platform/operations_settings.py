"""Settings for what watches the gateway and for who signs in to it. Each feature is off until it is configured."""

import os
from typing import Any

from django.core.exceptions import ImproperlyConfigured

from apps.core.addresses import is_protected_url
from reach_platform import environment as env


def _text(name: str, needed_by: str = "") -> str:
    value = os.environ.get(name, "").strip()
    if not value and needed_by and _text(needed_by):
        raise ImproperlyConfigured(f"{needed_by} is set, so {name} is needed too.")
    return value


def _url(name: str) -> str:
    if (url := _text(name)) and not is_protected_url(url):
        raise ImproperlyConfigured(f"{name} must be an https:// address; only loopback may use http://.")
    return url


def _choice(name: str, *choices: str) -> str:
    """The first is the default."""
    if (value := _text(name).lower() or choices[0]) not in choices:
        raise ImproperlyConfigured(f"{name} must be {' or '.join(choices)}; got {value!r}.")
    return value


def _group_mapping() -> list[tuple[str, str]]:
    """Split on ; and on the last =, since directories put both commas and = in a group's name."""
    rules = [
        rule.rpartition("=") for rule in _text("REACH_OIDC_GROUPS", "REACH_OIDC_ISSUER").split(";") if rule.strip()
    ]
    mapping = [(theirs.strip(), ours.strip()) for theirs, _, ours in rules]
    if not all(theirs and 0 < len(ours) <= 150 for theirs, ours in mapping):
        raise ImproperlyConfigured("REACH_OIDC_GROUPS must look like: it-admins=administrator; staff=member")
    return mapping


REACH_LOG_FORMAT = _choice("REACH_LOG_FORMAT", "plain", "json")
REACH_METRICS_TOKEN = _text("REACH_METRICS_TOKEN")
REACH_TRACING = (
    bool(_text("OTEL_EXPORTER_OTLP_ENDPOINT") or _text("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"))
    and _text("OTEL_SDK_DISABLED").lower() != "true"
)

REACH_LEDGER_RETENTION_DAYS = (
    env.number("REACH_LEDGER_RETENTION_DAYS", 0) if _text("REACH_LEDGER_RETENTION_DAYS") else 0
)
REACH_SIEM_URL = _url("REACH_SIEM_URL")
REACH_SIEM_SECRET = _text("REACH_SIEM_SECRET", "REACH_SIEM_URL")
REACH_SIEM_AUTHORIZATION = _text("REACH_SIEM_AUTHORIZATION")

REACH_JWT_ISSUER = _url("REACH_JWT_ISSUER")
REACH_JWT_JWKS_URL = _url("REACH_JWT_JWKS_URL")
_own_url = _text("REACH_PUBLIC_URL", "REACH_JWT_ISSUER").rstrip("/")
REACH_JWT_AUDIENCES = env.words("REACH_JWT_AUDIENCE") or [_own_url + path for path in ("", "/", "/mcp", "/mcp/search")]
REACH_JWT_USER_CLAIM = _text("REACH_JWT_USER_CLAIM") or "sub"
REACH_JWT_SCOPES = env.words("REACH_JWT_SCOPES")

REACH_TOTP = _choice("REACH_TOTP", "optional", "required")
REACH_OIDC_ISSUER = _url("REACH_OIDC_ISSUER")
REACH_OIDC_GROUPS = _group_mapping()
REACH_OIDC_GROUPS_CLAIM = _text("REACH_OIDC_GROUPS_CLAIM") or "groups"
REACH_OIDC_NAME_CLAIM = _text("REACH_OIDC_NAME_CLAIM") or "preferred_username"

SINGLE_SIGN_ON_APPS: list[str] = []
SINGLE_SIGN_ON_MIDDLEWARE: list[str] = []
if REACH_OIDC_ISSUER:
    SINGLE_SIGN_ON_APPS = ["allauth.account", "allauth.socialaccount", "allauth.socialaccount.providers.openid_connect"]
    SINGLE_SIGN_ON_MIDDLEWARE = ["allauth.account.middleware.AccountMiddleware"]
    SOCIALACCOUNT_ADAPTER = "apps.console.signin.sso.Adapter"
    _provider: dict[str, Any] = {
        "provider_id": "sso",
        "client_id": _text("REACH_OIDC_CLIENT_ID", "REACH_OIDC_ISSUER"),
        "secret": _text("REACH_OIDC_CLIENT_SECRET", "REACH_OIDC_ISSUER"),
        "settings": {
            "server_url": REACH_OIDC_ISSUER.rstrip("/"),
            "oauth_pkce_enabled": True,
            "scope": ["openid", "profile", "email", *env.words("REACH_OIDC_SCOPES")],
        },
    }
    SOCIALACCOUNT_PROVIDERS = {"openid_connect": {"APPS": [_provider]}}
