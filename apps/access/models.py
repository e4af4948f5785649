from django.conf import settings
from django.db import models
from django.db.models import Q
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from apps.access.scopes import Scope
from apps.registry.models import Declared, Revised


class Role(Declared):
    section = "roles"

    class Meta:
        verbose_name = _("role")
        verbose_name_plural = _("roles")


class Agent(Declared):
    section = "agents"

    enabled = models.BooleanField(_("switched on"), default=True)

    class Meta:
        verbose_name = _("agent")
        verbose_name_plural = _("agents")


class Policy(Declared):
    section = "policies"

    class Meta:
        verbose_name = _("policy")
        verbose_name_plural = _("policies")


class Key(Revised):
    """An agent's or a person's key. Only its hash is kept."""

    prefix = models.CharField(_("prefix"), max_length=12, unique=True)
    digest = models.CharField(max_length=64, unique=True, editable=False)
    agent = models.ForeignKey(Agent, models.PROTECT, "keys", null=True, verbose_name=_("agent"))
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, "keys", null=True, verbose_name=_("person"))
    scope = models.CharField(_("key scope"), max_length=16, choices=Scope, default=Scope.FULL)
    created_at = models.DateTimeField(_("created"), auto_now_add=True)
    expires_at = models.DateTimeField(_("expires"), null=True)
    revoked_at = models.DateTimeField(_("revoked"), null=True)

    class Meta:
        verbose_name = _("key")
        verbose_name_plural = _("keys")
        constraints = [
            models.CheckConstraint(
                condition=Q(agent__isnull=True, user__isnull=False) | Q(agent__isnull=False, user__isnull=True),
                name="key_has_one_holder",
            )
        ]

    def __str__(self) -> str:
        return self.prefix

    @property
    def is_valid(self) -> bool:
        return self.revoked_at is None and (self.expires_at is None or self.expires_at > timezone.now())

    @classmethod
    def all_valid(cls) -> models.QuerySet["Key"]:
        return cls.objects.filter(revoked_at=None).exclude(expires_at__lte=timezone.now())
