"""Secrets: named in the environment, or stored encrypted and bound to an address."""

import os
import re

from cryptography.exceptions import InvalidTag

from apps.core import crypto
from apps.registry.models import Declared, Secret
from apps.registry.specs import Credential

STORED = "stored"
FROM_ENVIRONMENT = re.compile(r"env:(REACH_SECRET_[A-Za-z0-9_]+)")


class SecretMissing(Exception):
    pass


def holder_of(row: Declared) -> str:
    return f"{row.section}/{row.name}"


def store(holder: str, address: str, value: str) -> None:
    sealed = crypto.seal(value.encode(), f"{holder} {address}")
    Secret.objects.update_or_create(holder=holder, address=address, defaults={"sealed": sealed})


def reveal(holder: str, credential: Credential) -> str:
    if variable := FROM_ENVIRONMENT.fullmatch(credential.reference):
        if value := os.environ.get(variable[1], "").strip():
            return value
        raise SecretMissing(f"{variable[1]} is not set where the gateway runs")
    try:
        sealed = Secret.objects.get(holder=holder, address=credential.address).sealed
        return crypto.unseal(sealed, f"{holder} {credential.address}").decode()
    except (Secret.DoesNotExist, InvalidTag):
        raise SecretMissing("no secret is stored for its present address") from None
