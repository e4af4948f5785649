"""State changes that every worker must see. Times are seconds since the epoch."""

import time

from django.db import models
from django.utils.translation import gettext_lazy as _

from apps.registry.models import Revised


class Circuit(Revised):
    """A point's breaker. With no row it is closed; once `open_until` has passed it is half open."""

    point = models.CharField(_("ReachPoint"), max_length=64, unique=True)
    open_until = models.FloatField(null=True)
    tripped = models.BooleanField(_("tripped by a person"), default=False)
    held_until = models.FloatField(default=0)  # The system's own Retry-After.
    changed = models.FloatField(default=0)
    reason = models.TextField(_("reason"), blank=True)

    class Meta:
        verbose_name = _("circuit")
        verbose_name_plural = _("circuits")
        default_permissions = ("view",)

    def __str__(self) -> str:
        return f"{self.point} {self.state}"

    @property
    def state(self) -> str:
        if self.tripped or (self.open_until or 0) > time.time():
            return "open"
        return "closed" if self.open_until is None else "half_open"


class Health(Revised):
    system = models.CharField(_("system"), max_length=64, unique=True)
    problem = models.TextField(_("problem"), blank=True)
    checked = models.FloatField(default=0)
    down_until = models.FloatField(default=0)  # A verdict lapses, so a dead job runner cannot keep a system out.

    class Meta:
        verbose_name = _("health")
        verbose_name_plural = _("health")
        default_permissions = ("view",)

    def __str__(self) -> str:
        return self.system

    @property
    def is_down(self) -> bool:
        return self.down_until > time.time()
