"""The model admins. Importing a module registers its own."""

from apps.console.admin import access, keys, ledger, people, points, registry, reviews

__all__ = ["access", "keys", "ledger", "people", "points", "registry", "reviews"]
