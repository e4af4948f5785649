from typing import Any

from django.core.management import CommandParser

from apps.access.accounts import ROLES, create_person, new_password
from apps.access.people import COMMAND_LINE
from apps.core.commands import ReachCommand


class Command(ReachCommand):
    help = "Add a person who signs in to the console."

    def add_arguments(self, parser: CommandParser) -> None:
        create = parser.add_subparsers(dest="verb", required=True).add_parser("create", help="print a first password")
        create.add_argument("name")
        create.add_argument("--role", required=True, choices=ROLES)
        create.add_argument("--email", default="", help="where approval notices go")

    def create(self, name: str, role: str, email: str, **_: Any) -> None:
        password = new_password()
        create_person(COMMAND_LINE, name, role, password, email)
        self.stdout.write(password)
