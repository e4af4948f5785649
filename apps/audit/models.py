from datetime import UTC, datetime, timedelta, tzinfo
from functools import cached_property
from typing import Any

from django.db import models
from django.db.models import Max, Q
from django.utils.translation import gettext_lazy as _

from apps.core import codec
from apps.core.models import InternalModel
from apps.core.privacy.marks import MASK, holds_mask, with_masks

COMMITTED_WITHIN_US = 3600 * 10**6  # An id that is still missing after this long was rolled back.
_EPOCH = datetime.fromtimestamp(0, UTC)


def as_microseconds(moment: datetime) -> int:
    return (moment - _EPOCH) // timedelta(microseconds=1)


def as_datetime(at_us: int) -> datetime:
    return _EPOCH + timedelta(microseconds=at_us)


class Kind(models.TextChoices):
    CALL = "call", _("Call")  # Each state of a call; the last one is its present state.
    REPLAY = "replay", _("Replay")
    LATE = "late", _("Late answer")
    DETAIL = "detail", _("Detail read")
    FILE = "file", _("File")
    DISCOVER = "discover", _("Discovery")
    DECISION = "decision", _("Decision")
    CHANGE = "change", _("Change")
    SIGN_IN = "sign_in", _("Sign-in")
    LEDGER = "ledger", _("Ledger")


class Record(models.Model):
    """One line of the ledger. It holds names, not foreign keys, so that it outlives the rows that it names."""

    chain = models.CharField(max_length=32)
    seq = models.BigIntegerField()
    at_us = models.BigIntegerField()  # An integer signs the same on every database.
    kind = models.CharField(_("kind"), max_length=16, choices=Kind)
    call_id = models.CharField(_("call"), max_length=32, blank=True)
    trace_id = models.CharField(_("trace"), max_length=200, blank=True)
    session_id = models.CharField(_("session"), max_length=200, blank=True)
    user = models.CharField(_("end user"), max_length=200, blank=True)
    agent = models.CharField(_("agent"), max_length=200, blank=True)
    actor = models.CharField(_("person"), max_length=200, blank=True)
    namespace = models.CharField(_("namespace"), max_length=200, blank=True)
    target = models.CharField(_("target"), max_length=200, blank=True)
    status = models.CharField(_("status"), max_length=200, blank=True)
    error_code = models.CharField(_("error code"), max_length=200, blank=True)
    duration_us = models.BigIntegerField(default=0)
    tokens_in = models.BigIntegerField(default=0)  # Of the system's reply.
    tokens_out = models.BigIntegerField(default=0)  # Of what the agent got.
    body = models.TextField()
    mac = models.CharField(max_length=64)

    class Meta:
        verbose_name = _("ledger record")
        verbose_name_plural = _("ledger")
        default_permissions = ("view",)
        indexes = [
            models.Index(fields=["chain", "seq"], name="record_chain"),
            models.Index(fields=["at_us"], name="record_at"),
            models.Index(fields=["call_id"], name="record_call"),
            models.Index(fields=["trace_id"], name="record_trace"),
            models.Index(fields=["agent", "id"], name="record_agent"),
            models.Index(fields=["target", "id"], name="record_target"),
            models.Index(fields=["namespace", "id"], name="record_namespace"),  # All that an owner sees.
            # Partial, so that a plain successful call pays for none of these. `matching` uses them.
            models.Index(fields=["kind", "id"], name="record_kind", condition=Q(kind__gt="call")),
            *(
                models.Index(fields=[column, "id"], name=f"record_{column}", condition=Q(**{f"{column}__gt": ""}))
                for column in ("session_id", "user", "error_code")
            ),
        ]

    def __str__(self) -> str:
        return f"{self.kind} {self.target} {self.status}"

    @property
    def at(self) -> datetime:
        return as_datetime(self.at_us)

    @cached_property
    def details(self) -> codec.Document:
        try:
            return dict(codec.decode(self.body))
        except (ValueError, TypeError):
            return {"unreadable": self.body}  # Tampered with; it must still be shown.

    @property
    def findings(self) -> list[codec.Document]:
        return findings_in(self.details.get("policies"))

    def is_masked(self, name: str, key: str | None = None) -> bool:
        """Whether anything is masked in that part, or in that key of it. An older record does not list its masks."""
        if MASK not in self.body:
            return False
        if (listed := self.details.get("masked")) is None:
            part = self.details.get(name)
            return holds_mask(with_masks(part.get(key) if key and isinstance(part, dict) else part, None))
        return any(f"{path}.".startswith(f"{name}.{key}." if key else f"{name}.") for path in listed)

    def as_document(self, zone: tzinfo = UTC) -> codec.Document:
        columns = {field.name: getattr(self, field.name) for field in self._meta.fields}
        stated = {name: value for name, value in columns.items() if value != "" and name not in ("body", "at_us")}
        named = {"target": None} if self.kind == Kind.CALL else {}
        return {**named, **self.details, **stated, "at": self.at.astimezone(zone).isoformat()}


def findings_in(policies: Any) -> list[codec.Document]:
    """Checks the shape, since a record that was tampered with must still be shown."""
    return [it for it in policies if isinstance(it, dict) and "policy" in it] if isinstance(policies, list) else []


def newest_record_id() -> int:
    """0 while the ledger is empty."""
    return int(Record.objects.aggregate(last=Max("id", default=0))["last"])


def matching(**columns: Any) -> Q:
    """A filter on those of the text `columns` that have a value, in the form that the partial indexes serve."""
    stated = {name: value for name, value in columns.items() if value}
    partial = {f"{name}__gt": "" for name in stated if name in ("session_id", "user", "error_code")}
    return Q(**stated, **partial)


class Head(InternalModel):
    """The single locked row: the end of the chain of changes, and the catalogue's revision."""

    seq = models.BigIntegerField(default=0)
    mac = models.CharField(max_length=64, blank=True)
    seal = models.CharField(max_length=64, blank=True)
    revision = models.BigIntegerField(default=0)
    key_id = models.CharField(max_length=16, blank=True)


class Shipped(InternalModel):
    """The last record of one chain that the SIEM has accepted."""

    chain = models.CharField(primary_key=True, max_length=32)
    seq = models.BigIntegerField(default=0)


class JobLease(InternalModel):
    """A recurring job's lease and last result. Times are seconds since the epoch."""

    HEARTBEAT, SHIPPING, RETENTION = "heartbeat", "shipping", "retention"
    ALERTS, VERIFICATION = "alerts", "verification"

    name = models.CharField(primary_key=True, max_length=32)
    leased_until = models.FloatField(default=0)
    done_at = models.FloatField(default=0)
    problem = models.TextField(blank=True)
