from celery import shared_task

from apps.console import tallies


@shared_task
def fold_ledger() -> None:
    tallies.fold(batches=20)
