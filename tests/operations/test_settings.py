import runpy

import pytest
from django.core.exceptions import ImproperlyConfigured

from reach_platform import operations_settings

SSO = {"REACH_OIDC_ISSUER": "https://id.example.com", "REACH_OIDC_CLIENT_ID": "a", "REACH_OIDC_CLIENT_SECRET": "b"}


@pytest.mark.parametrize(
    ("environment", "named"),
    [
        ({"REACH_LOG_FORMAT": "xml"}, "REACH_LOG_FORMAT"),
        ({"REACH_LEDGER_RETENTION_DAYS": "0"}, "REACH_LEDGER_RETENTION_DAYS"),
        ({"REACH_SIEM_URL": "https://siem.example.com"}, "REACH_SIEM_SECRET"),
        ({"REACH_JWT_ISSUER": "http://id.example.com"}, "https://"),
        ({"REACH_JWT_ISSUER": "https://id.example.com"}, "REACH_PUBLIC_URL"),
        (SSO, "REACH_OIDC_GROUPS"),
        ({**SSO, "REACH_OIDC_GROUPS": "admins"}, "must look like"),
    ],
)
def test_a_setting_that_is_unsafe_or_half_done_is_named(monkeypatch, environment, named):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(ImproperlyConfigured, match=named):
        runpy.run_path(operations_settings.__file__)
