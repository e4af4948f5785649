from typing import Any

from django.core.management import CommandError, CommandParser

from apps.audit import export, verification
from apps.audit.models import Record
from apps.core import codec
from apps.core.commands import ReachCommand, read_file
from apps.core.files import read_document


class Command(ReachCommand):
    help = "Verify, export or checkpoint the ledger."

    def add_arguments(self, parser: CommandParser) -> None:
        verbs = parser.add_subparsers(dest="verb", required=True)
        verify = verbs.add_parser("verify", help="exit 0 only if the ledger is intact")
        verify.add_argument("--checkpoint", metavar="FILE", help="also require all that this checkpoint saw")
        verbs.add_parser("export", help="print one JSON line per record").add_argument(
            "--after", type=int, default=0, metavar="ID", help="only records with a higher id"
        )
        verbs.add_parser("checkpoint", help="print a signed head to keep elsewhere")

    def verify(self, checkpoint: str | None, **_: Any) -> None:
        document = read_document(read_file(checkpoint), checkpoint) if checkpoint else None
        if checkpoint and not isinstance(document, dict):
            raise CommandError(f"{checkpoint} is not a checkpoint; `agent-reach audit checkpoint` prints one.")
        report = verification.verify(document)
        if report.problems:
            raise CommandError("\n".join(["The ledger has been tampered with.", *report.problems]))
        self.stdout.write(f"The ledger is intact: {report.records} records in {report.chains} chains.")

    def export(self, after: int, **_: Any) -> None:
        for chunk in export.in_chunks(export.json_lines(Record.objects.filter(id__gt=after))):
            self.stdout.write(chunk.decode(), ending="")

    def checkpoint(self, **_: Any) -> None:
        self.stdout.write(codec.text(verification.make_checkpoint()))
