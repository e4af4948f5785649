"""Delivers the outbox, at least once: e-mail, signed webhooks and chat rooms."""

import asyncio
import hmac
import logging
import re
import time
from base64 import b64encode
from datetime import timedelta

from django.conf import settings
from django.core.mail import send_mail
from django.utils import timezone
from multidict import CIMultiDict
from yarl import URL

from apps.access.models import Agent
from apps.access.people import approvers_of, people_named
from apps.access.specs import AgentSpec
from apps.approvals.models import Notice
from apps.approvals.outbox import channels_of
from apps.connectors.failures import SystemFailure
from apps.connectors.http.client import HttpClient
from apps.connectors.http.request import HttpRequest
from apps.core import codec, crypto
from apps.core.codec import Document
from apps.registry.models import Namespace
from apps.registry.secrets import SecretMissing, reveal
from apps.registry.specs import Channel, Credential

logger = logging.getLogger(__name__)
TIMEOUT_S = 10
MOST_ATTEMPTS = 14  # With the delay doubling, about nine hours.
# From the address that each vendor shows to Apprise's. Only the token is taken, so it cannot name another host.
CHAT_ADDRESSES = {
    "slack": (r"https://hooks\.slack\.com/services/(\w+/\w+/\w+)/?", r"slack://\1"),
    "dingtalk": (r"https://oapi\.dingtalk\.com/robot/send\?access_token=(\w+)(?:&secret=(\w+))?", r"dingtalk://\2@\1"),
    "wecom": (r"https://qyapi\.weixin\.qq\.com/cgi-bin/webhook/send\?key=([\w-]+)", r"wecombot://\1"),
    "feishu": (r"https://open\.feishu\.cn/open-apis/bot/v2/hook/([\w-]+)/?", r"feishu://\1"),
}


class Undelivered(Exception):
    pass


def deliver_due() -> None:
    while notice := _lease_one():
        try:
            _deliver(notice, codec.decode(crypto.unseal(notice.sealed, notice.id)))
        except (Undelivered, SecretMissing, SystemFailure, OSError) as error:
            logger.warning("A notice for %s was not delivered: %s", notice.holder, error)
            due_at = timezone.now() + timedelta(seconds=2**notice.attempts) if notice.attempts < MOST_ATTEMPTS else None
            Notice.objects.filter(pk=notice.pk).update(due_at=due_at, problem=str(error))
        else:
            notice.delete()


def _lease_one() -> Notice | None:
    now = timezone.now()
    for notice in Notice.objects.filter(due_at__lte=now).order_by("due_at")[:10]:
        notice.attempts += 1
        unclaimed = Notice.objects.filter(pk=notice.pk, due_at=notice.due_at)
        if unclaimed.update(due_at=now + timedelta(seconds=3 * TIMEOUT_S), attempts=notice.attempts):
            return notice
    return None


def _deliver(notice: Notice, message: Document) -> None:
    """A channel that has since been removed gets nothing."""
    section, _, name = notice.holder.partition("/")
    if section == Agent.section:
        agent = Agent.objects.current().filter(name=name).first()
        for credential in AgentSpec(**agent.spec).credentials() if agent else ():
            if credential.address == notice.address:
                post_signed(credential.address, reveal(notice.holder, credential), notice.id, message)
    elif namespace := Namespace.objects.current().filter(name=name).first():
        for channel in channels_of(namespace):
            if channel.address == notice.address:
                _announce(notice, namespace, channel, message)


def _announce(notice: Notice, namespace: Namespace, channel: Channel, message: Document) -> None:
    if channel.type == "email":
        _mail(namespace, channel, message)
        return
    secret = reveal(notice.holder, Credential((), channel.secret, channel.address))
    if channel.type == "webhook":
        post_signed(channel.url, secret, notice.id, message)
    else:
        _chat(channel.type, secret, message)


def _mail(namespace: Namespace, channel: Channel, message: Document) -> None:
    if not settings.REACH_EMAIL_URL:
        raise Undelivered("REACH_EMAIL_URL is not set")
    owners = namespace.spec.get("owners", []) if message["event"] == "outcome.unknown" else []
    people = people_named(owners) if owners else approvers_of(namespace)
    if recipients := channel.to or list(people.exclude(email="").values_list("email", flat=True)):
        send_mail(f"[Agent-Reach] {message['text']}", f"{message['text']}\n\n{message['url']}\n", None, recipients)


def _chat(vendor: str, address: str, message: Document) -> None:
    from apprise import Apprise  # It takes half a second to import, and few installations need it.

    pattern, template = CHAT_ADDRESSES[vendor]
    if not (found := re.fullmatch(pattern, address)):
        raise Undelivered(f"its secret is not a {vendor} webhook address")
    if not Apprise(found.expand(template).replace("://@", "://")).notify(f"{message['text']} {message['url']}"):
        raise Undelivered(f"{vendor} did not accept it")


def signature(secret: str, notice_id: str, timestamp: str, body: bytes) -> str:
    """As in Standard Webhooks, with the secret's own bytes as the key."""
    return (
        "v1," + b64encode(hmac.digest(secret.encode(), f"{notice_id}.{timestamp}.".encode() + body, "sha256")).decode()
    )


def post_signed(url: str, secret: str, notice_id: str, message: Document, authorization: str = "") -> None:
    body, timestamp = codec.encode(message), str(int(time.time()))
    headers = {"webhook-id": notice_id, "webhook-timestamp": timestamp, "Content-Type": "application/json"}
    headers["webhook-signature"] = signature(secret, notice_id, timestamp, body)
    if authorization:
        headers["Authorization"] = authorization

    async def send() -> int:
        client, deadline = HttpClient(), asyncio.get_running_loop().time() + TIMEOUT_S
        try:
            async with asyncio.timeout_at(deadline):
                request = HttpRequest("POST", str(URL(url)), headers=CIMultiDict(headers), body=body)
                return (await client.send(request, deadline, may_resend=False)).status
        finally:
            await client.close()

    if (status := asyncio.run(send())) >= 300:
        raise Undelivered(f"the receiver answered {status}")
