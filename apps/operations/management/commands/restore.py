from pathlib import Path
from typing import Any

from django.core.management import CommandParser, call_command

from apps.core.commands import ReachCommand
from apps.operations import backups


class Command(ReachCommand):
    help = "Load a backup into an empty store, SQLite or PostgreSQL, and verify its ledger."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", type=Path)
        parser.add_argument(
            "--move",
            action="store_true",
            help="the old store has served nothing since the backup, so waiting calls may go on",
        )

    def handle(self, *args: Any, **options: Any) -> None:
        index, doubted = backups.restore(options["file"], is_latest=options["move"])
        self.stdout.write(f"Restored the store as it was at {index['at']}.")
        if not options["move"]:
            self.stdout.write("Keys revoked and switches thrown since then must be revoked and thrown again.")
        if doubted:
            self.stdout.write(f"{doubted} waiting calls may have been sent since; settle them in the inbox.")
        call_command("audit", "verify", stdout=self.stdout)
