"""The job runner's care of the ledger, and its sign of life."""

import time

from celery import shared_task
from django.conf import settings

from apps.audit import duties, retention, shipping
from apps.audit.chain import now_us
from apps.audit.changes import check_keys
from apps.audit.models import Duty, Head
from apps.core.codec import Document
from apps.gateway.webhooks import Undelivered, post_signed


@shared_task
def heartbeat() -> None:
    check_keys(Head.objects.first())  # A runner that lacks the newest key does no work, and must not look well.
    Duty.objects.update_or_create(name=Duty.HEARTBEAT, defaults={"done_at": time.time()})


@shared_task
def ship_ledger() -> None:
    if settings.REACH_SIEM_URL and shipping.has_news():
        duties.perform(Duty.SHIPPING, lambda stop_at: shipping.ship(_post, stop_at), 10, pause_after_failure_s=5)


@shared_task
def prune_ledger() -> None:
    if days := settings.REACH_LEDGER_RETENTION_DAYS:
        before_us, has_siem = max(now_us() - days * 86_400 * 10**6, 0), bool(settings.REACH_SIEM_URL)
        duties.perform(Duty.RETENTION, lambda stop_at: retention.prune(before_us, stop_at, only_shipped=has_siem), 240)


def _post(records: list[Document]) -> None:
    batch_id = f"{records[0]['chain']}-{records[0]['seq']}-{records[-1]['mac'][-16:]}"
    message = {"event": "ledger.records", "records": records}
    try:
        post_signed(
            settings.REACH_SIEM_URL, settings.REACH_SIEM_SECRET, batch_id, message, settings.REACH_SIEM_AUTHORIZATION
        )
    except Undelivered as error:
        raise duties.DutyFailed(f"The SIEM took no records: {error}") from None
