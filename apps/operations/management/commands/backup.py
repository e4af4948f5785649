from pathlib import Path
from typing import Any

from django.core.management import CommandError, CommandParser

from apps.core.commands import ReachCommand
from apps.operations import backups


class Command(ReachCommand):
    help = "Write the whole store to one file, without the master key. The gateway may keep running."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", type=Path)

    def handle(self, *args: Any, **options: Any) -> None:
        path = options["file"]
        if path.exists():
            raise CommandError(f"{path} already exists, and a backup replaces nothing.")
        if not path.parent.is_dir():
            raise CommandError(f"There is no folder {path.parent}.")
        rows = backups.back_up(path)
        self.stdout.write(f"{rows} rows are in {path}. Restoring needs the master keys too; keep them somewhere else.")
