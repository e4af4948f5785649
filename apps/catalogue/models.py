from django.conf import settings
from django.db import models
from django.utils.translation import gettext_lazy as _

from apps.core.fields import DocumentField


class Review(models.Model):
    """Changes that widen risk, held whole until security passes or refuses them."""

    class State(models.TextChoices):
        OPEN = "open", _("Waiting")
        PASSED = "passed", _("Passed")
        REFUSED = "refused", _("Refused")
        WITHDRAWN = "withdrawn", _("Withdrawn")

    author = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, "+", verbose_name=_("author"))
    title = models.CharField(_("change"), max_length=200)
    changes = DocumentField(editable=False)  # Each with section, name, before, after and risks; no secrets.
    sealed = models.BinaryField(null=True)  # The entries as they were submitted, typed secrets included.
    state = models.CharField(_("state"), max_length=16, choices=State, default=State.OPEN, db_index=True)
    created_at = models.DateTimeField(_("submitted"), auto_now_add=True)
    reviewer = models.CharField(_("reviewer"), max_length=200, blank=True)
    comment = models.TextField(_("comment"), blank=True)
    decided_at = models.DateTimeField(_("decided"), null=True)

    class Meta:
        verbose_name = _("review")
        verbose_name_plural = _("reviews")
        default_permissions = ("view",)

    def __str__(self) -> str:
        return self.title
