"""The catalogue's rows. Only apps.catalogue changes them."""

from typing import Any, ClassVar, NoReturn, Self, TypeVar

from django.db import models
from django.utils.translation import gettext_lazy as _

from apps.core.codec import Document
from apps.core.fields import DocumentField
from apps.core.models import InternalModel

Row = TypeVar("Row", bound="Declared")


class Revised(models.Model):
    """A row that workers hold in memory. They reload it when `revision` passes the last one that they saw."""

    revision = models.BigIntegerField(default=0, db_index=True, editable=False)

    class Meta:
        abstract = True


class DeclaredQuerySet(models.QuerySet[Row]):
    def current(self) -> Self:
        return self.filter(archived=False)


class Declared(Revised):
    """The stored form of a manifest entry. It is archived, never deleted, since history names it."""

    section: ClassVar[str]

    name = models.CharField(_("name"), max_length=64, unique=True)
    spec = DocumentField(default=dict, editable=False)
    archived = models.BooleanField(_("archived"), default=False, editable=False)
    updated_at = models.DateTimeField(_("updated"), auto_now=True)

    objects: ClassVar[DeclaredQuerySet[Self]] = DeclaredQuerySet.as_manager()  # type: ignore[assignment]

    class Meta:
        abstract = True

    def __str__(self) -> str:
        return self.name

    def as_entry(self) -> Document:
        """As `export` prints it."""
        return dict(self.spec)


class Namespace(Declared):
    section = "namespaces"

    class Meta:
        verbose_name = _("namespace")
        verbose_name_plural = _("namespaces")
        permissions = [("own_namespace", "Owns the namespace"), ("approve_namespace", "Approves its calls")]


class System(Declared):
    section = "systems"

    namespace = models.ForeignKey(Namespace, models.PROTECT, "systems", verbose_name=_("namespace"))
    protocol = models.CharField(_("protocol"), max_length=64)
    enabled = models.BooleanField(_("switched on"), default=True)

    class Meta:
        verbose_name = _("system")
        verbose_name_plural = _("systems")


class Secret(InternalModel):
    """Encrypted for one holder and one address; under any other it does not open."""

    holder = models.CharField(max_length=100, db_index=True)
    address = models.TextField()
    sealed = models.BinaryField()


class ReachPoint(Declared):
    """`spec` is the newest published version, or the draft while there is none or the status is `draft`."""

    section = "reachpoints"

    class Status(models.TextChoices):
        DRAFT = "draft", _("Draft")
        ACTIVE = "active", _("Active")
        SHADOW = "shadow", _("Shadow")
        DISABLED = "disabled", _("Disabled")

    system = models.ForeignKey(System, models.PROTECT, "points", verbose_name=_("system"))
    status = models.CharField(_("status"), max_length=16, choices=Status)
    version = models.PositiveIntegerField(_("version"), default=0)
    retired_up_to = models.PositiveIntegerField(default=0, editable=False)  # These versions can no longer be called.
    enabled = models.BooleanField(_("switched on"), default=True)
    draft = DocumentField(null=True, editable=False)  # An unpublished edit of a point that is live.
    infers_action = models.BooleanField(default=False, editable=False)  # Its last editor left `action` unstated.
    # Copies from `spec`, for searching and filtering.
    action = models.CharField(_("action"), max_length=16)
    resource = models.CharField(_("resource"), max_length=64, blank=True, db_index=True)
    description = models.TextField(_("description"))

    class Meta:
        verbose_name = _("ReachPoint")
        verbose_name_plural = _("ReachPoints")

    def as_entry(self) -> Document:
        return {**self.spec, "status": self.status}


class PointVersion(InternalModel):
    """What was published never changes. It is superseded at the moment when the next number is published."""

    point = models.ForeignKey(ReachPoint, models.PROTECT, "versions", db_index=False)  # The constraint's index serves.
    number = models.PositiveIntegerField(_("version"))
    spec = DocumentField(editable=False)
    published_by = models.CharField(_("published by"), max_length=200)
    published_at = models.DateTimeField(_("published"), auto_now_add=True)

    class Meta(InternalModel.Meta):
        constraints = [models.UniqueConstraint(fields=["point", "number"], name="one_row_per_version")]

    def save(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("A published version never changes; publish through apps.catalogue.")


class Switch(Revised):
    """A kill switch that belongs to no single object."""

    WRITES = "writes"

    name = models.CharField(max_length=64, unique=True)
    enabled = models.BooleanField(default=True)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.name
