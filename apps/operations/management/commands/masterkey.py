import secrets
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management import CommandError, CommandParser

from apps.audit.changes import check_keys
from apps.audit.models import Head
from apps.core import crypto
from apps.core.commands import ReachCommand
from apps.operations import rotation, stores
from apps.operations.files import written_whole


class Command(ReachCommand):
    help = "Replace the master key, which encrypts stored values and signs the ledger."

    def add_arguments(self, parser: CommandParser) -> None:
        verbs = parser.add_subparsers(dest="verb", required=True)
        verbs.add_parser("rotate", help="add a key, encrypt everything with it, and retire the older ones")

    def rotate(self, **_: Any) -> None:
        check_keys(Head.objects.first())
        if stores.is_in_use():
            raise CommandError("The store is in use. Stop every gateway and job runner first: they lack the new key.")
        if settings.REACH_MASTER_KEY_FILE:
            self._rotate_file(settings.REACH_MASTER_KEY_FILE)
        elif sum(map(crypto.is_in_use, crypto.keyring())) > 1:
            retired = " ".join(self._reseal())
            self.stdout.write(f"In REACH_MASTER_KEYS, keep the first key and replace all that follows with:\n{retired}")
            self.stdout.write("Keep the old keys with your older backups, which need them.")
        else:
            raise CommandError(
                "The keys come from REACH_MASTER_KEYS, which this command cannot change. Put a new key in front of "
                "the others (`openssl rand -hex 32` makes one), and run it again."
            )

    def _rotate_file(self, path: Path) -> None:
        """At every step the file opens the store, so a crash loses nothing."""
        old, new = settings.REACH_MASTER_KEYS, secrets.token_urlsafe(48)
        kept = path.with_name(f"{path.name}.{crypto.current_key().id}")
        _write(kept, old)
        _write(path, [new, *old])
        settings.REACH_MASTER_KEYS = [new, *old]
        crypto.keyring.cache_clear()
        _write(path, [new, *self._reseal()])
        self.stdout.write(f"Back up the new {path}. Only older backups need {kept}: move it to where they are.")

    def _reseal(self) -> list[str]:
        """Returns what is still needed of the older keys."""
        count = rotation.retire_older_keys()
        newest, *older = crypto.keyring().values()
        self.stdout.write(f"The master key is now {newest.id}; {count} values were encrypted again.")
        return [key.retired_form for key in older]


def _write(path: Path, keys: list[str]) -> None:
    with written_whole(path) as file:
        file.write("".join(f"{key}\n" for key in keys).encode())
