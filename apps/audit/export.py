"""The ledger as JSON Lines, for people and for other systems."""

from collections.abc import Iterator

from django.db.models import QuerySet

from apps.audit.models import Record
from apps.audit.verification import paged
from apps.core import codec

FIELDS = [field.name for field in Record._meta.fields if field.name != "id"]


def documents(records: QuerySet[Record]) -> Iterator[codec.Document]:
    return (Record.from_db(None, ["id", *FIELDS], row).as_document() for row in paged(records, *FIELDS))


def json_lines(records: QuerySet[Record]) -> Iterator[bytes]:
    return (codec.encode(document) + b"\n" for document in documents(records))
