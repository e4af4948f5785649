"""The job runner's tasks. reach_platform/celery.py says how often each runs."""

import time
from datetime import timedelta
from typing import Any

from celery import shared_task
from django.conf import settings
from django.contrib.sessions.models import Session
from django.db.models import F, QuerySet
from django.utils import timezone

from apps.approvals.models import Notice
from apps.audit import verification
from apps.calls.models import Call, Detail
from apps.gateway import health, hosts, notices

ROWS_PER_DELETE = 200


@shared_task
def deliver_notices() -> None:
    notices.deliver_due()


@shared_task
def check_health() -> None:
    hosts.mark_silent()
    health.check_due()


@shared_task
def purge_expired() -> None:
    """What was kept whole expires. A call that is waiting, or whose outcome is unknown, has no end and stays."""
    now = time.time()
    ended = Call.objects.filter(ended__lt=now - settings.REACH_RESULT_TTL_S)  # Their windows run from their ends.
    _delete(Detail.objects.filter(keep_until__lt=now))
    _delete(ended.filter(keep_until__lt=now - (F("ended") - F("created"))))
    _delete(
        Notice.objects.filter(
            due_at=None, created_at__lt=timezone.now() - timedelta(seconds=settings.REACH_RESULT_TTL_S)
        )
    )
    _delete(Session.objects.filter(expire_date__lt=timezone.now()))


@shared_task
def witness_chains() -> None:
    verification.witness()


def _delete(rows: QuerySet[Any]) -> None:
    """In small transactions, since on SQLite every call waits for each."""
    while batch := list(rows.values_list("pk", flat=True)[:ROWS_PER_DELETE]):
        rows.model.objects.filter(pk__in=batch).only("pk").delete()
        time.sleep(0.01)
