import shutil
import zipfile
from io import StringIO

import pytest
from django.apps import apps
from django.conf import settings as configured
from django.contrib.auth.models import User
from django.core.exceptions import ImproperlyConfigured
from django.core.management import CommandError, call_command
from django.db.models import BinaryField

from apps.audit.chain import Entry, Link, append
from apps.audit.changes import journal
from apps.audit.models import Head, Record
from apps.audit.verification import heads, make_checkpoint, verify, witness
from apps.calls.models import Call
from apps.catalogue.changes import decide_review
from apps.connectors import hosted
from apps.console.signin import totp
from apps.core import codec, crypto
from apps.operations import rotation, stores
from tests.operations.support import SECRET, stock, with_stored_secret
from tests.signin.support import code_for
from tests.support.live import declared
from tests.support.store import empty_store


def run(*arguments):
    call_command(*map(str, arguments), stdout=(output := StringIO()))
    return output.getvalue()


@pytest.fixture
def use_keys(settings, tmp_path, monkeypatch):
    """A key file of the test's own. Calling it gives this process other keys, or those of the file."""

    def use(keys=None):
        settings.REACH_MASTER_KEYS = keys or settings.REACH_MASTER_KEY_FILE.read_text().split()
        crypto.keyring.cache_clear()

    original = settings.REACH_MASTER_KEYS
    settings.REACH_MASTER_KEY_FILE = tmp_path / "master.key"
    monkeypatch.setattr(stores, "is_in_use", lambda: False)  # The test's own server is always connected.
    use(original)
    yield use
    use(original)


@pytest.fixture
def busy(gateway, upstream):
    """Something in every kind of row that is encrypted. Calling it checks that all of it still works."""
    li, root = gateway.person("li"), gateway.person("root", "administrator")
    hook = {"url": f"{upstream.url}/hook", "secret": "hook-secret"}
    gateway.apply(namespaces=[{"name": "crm", "owners": ["li"], "notify": [{"type": "webhook", **hook}]}])
    with_stored_secret(gateway)
    upstream.on("/list", list(range(3000)))
    cut = gateway.call(gateway.point("thing.list", path="/list"))
    gateway.point("thing.make", "POST", "/make", {"n": "integer"}, approval={"when": "params.n == 1"})
    done, pending = gateway.call("thing.make", {"n": 2**70}, "once"), gateway.call("thing.make", {"n": 1})
    asking = {"name": "people", "namespace": "crm", "protocol": "human"}
    question = {"name": "ask.li", "system": "people", "description": "Asks.", "endpoint": {"question": "Well?"}}
    gateway.apply(systems=[asking], reachpoints=[question])
    assert gateway.call("ask.li").code == "RUNNING"
    review = gateway.apply(li.actor, systems=[{"name": "other", "namespace": "crm", "url": upstream.url}]).review
    secret = totp.offered(session := {}, li.user)
    assert totp.turn_on(session, li.user, code_for(secret.text))

    def check(*, waiting_goes_on=True):
        assert gateway.call("thing.list")["ok"]
        assert upstream.last.headers["Authorization"] == f"Bearer {SECRET}"
        assert gateway.get(cut["detail_url"])["ok"]
        assert gateway.call("thing.make", {"n": 2**70}, "once")["call_id"] == done["call_id"]
        root.post(f"approvals/{pending['call_id']}/approve")
        assert gateway.wait(pending)["status"] == ("succeeded" if waiting_goes_on else "unknown")
        assert upstream.count("/make") == 1 + waiting_goes_on
        assert decide_review(root.actor, review.pk, passes=True).state == "passed"
        assert totp.accepts(li.user, code_for(secret.text, 1))
        assert li.actor.owned == {"crm"}
        assert verify().problems == []

    return check


def while_stopped(gateway, *arguments):
    gateway.server.stop_gateway()
    try:
        return run(*arguments)
    finally:
        gateway.server.start_gateway()


def test_every_column_of_bytes_is_rotated_or_known_to_be_plain():
    fields = (field for model in apps.get_models() for field in model._meta.fields if isinstance(field, BinaryField))
    plain = {str(field) for field in fields} - set(rotation.PLACES)
    assert plain == {"routing.Embedding.vector", "catalogue.Upload.content"}


def test_after_two_rotations_all_works_without_the_old_keys(use_keys, gateway, busy, tmp_path):
    [first], checkpoint = configured.REACH_MASTER_KEYS, make_checkpoint()
    for _ in range(2):
        while_stopped(gateway, "masterkey", "rotate")
        use_keys()
    assert [key.is_retired for key in crypto.keyring().values()] == [False, True, True]
    assert first not in (tmp_path / "master.key").read_text()
    assert (tmp_path / f"master.key.{crypto.first_key().id}").read_text().split() == [first]
    assert (tmp_path / "master.key").stat().st_mode & 0o777 == 0o600
    for model, columns in rotation.sealed_columns().items():
        for column in columns:
            used = {bytes(sealed)[:8].decode() for sealed in model.objects.values_list(column, flat=True) if sealed}
            assert used == {crypto.current_key().id}, (model, column)
    gateway.restart()
    busy()
    assert verify(checkpoint).problems == []


def test_whoever_holds_a_retired_key_can_no_longer_write_history(use_keys, gateway):
    old = configured.REACH_MASTER_KEYS
    gateway.call(gateway.point())
    chain = Record.objects.get(kind="call").chain
    while_stopped(gateway, "masterkey", "rotate")
    use_keys(old)
    append(Link(chain, *heads()[chain]), [Entry(kind="call")])
    with pytest.raises(ImproperlyConfigured, match="missing or retired"), journal("a process with the old file"):
        pass
    head = Head.objects.get()
    forged_seal = crypto.sign(codec.encode(["head", head.seq, head.mac]))
    use_keys()
    witness()
    while_stopped(gateway, "masterkey", "rotate")
    use_keys()
    [problem] = verify().problems
    assert "after that was retired" in problem
    Head.objects.update(seq=head.seq, mac=head.mac, seal=forged_seal)
    assert "head of the chain of changes was edited" in verify().problems[0]


def test_a_rotation_changes_the_key_that_hosts_trust(use_keys, store):
    before = hosted.public_key()
    run("masterkey", "rotate")
    use_keys()
    assert hosted.public_key() != before


def test_keys_in_the_environment_are_rotated_by_the_operator(use_keys, gateway, upstream, settings):
    settings.REACH_MASTER_KEY_FILE = None
    with_stored_secret(gateway)
    with pytest.raises(CommandError, match="Put a new key in front"):
        run("masterkey", "rotate")
    use_keys(["n" * 40, *settings.REACH_MASTER_KEYS])
    use_keys(["n" * 40, while_stopped(gateway, "masterkey", "rotate").splitlines()[2]])
    gateway.restart()
    assert gateway.call(gateway.point())["ok"]
    assert upstream.last.headers["Authorization"] == f"Bearer {SECRET}"


def contents():
    models = [model for model in apps.get_models(include_auto_created=True) if model not in (Head, Record)]
    return {model: list(model._base_manager.order_by("pk").values_list()) for model in models}


@pytest.mark.parametrize("is_move", [True, False])
def test_a_restored_store_works_and_sends_nothing_twice(gateway, busy, tmp_path, is_move):
    gateway.server.stop_gateway()
    before, file = contents(), tmp_path / "backup.zip"
    run("backup", file)
    empty_store()
    output = run("restore", file, *["--move"] * is_move)
    assert is_move == (contents() == before)
    gateway.server.start_gateway()
    assert "ledger is intact" in output
    assert file.stat().st_mode & 0o777 == 0o600
    with zipfile.ZipFile(file) as archive:
        whole = b"".join(map(archive.read, archive.namelist())).decode()
    assert not any(text in whole for text in (SECRET, gateway.key, *configured.REACH_MASTER_KEYS))
    busy(waiting_goes_on=is_move)


def test_a_flow_that_had_paused_does_not_repeat_its_next_step(gateway, upstream, tmp_path):
    root = gateway.person("root", "administrator")
    steps = [{"name": "ask", "target": "ask.root"}, {"name": "make", "target": "thing.make"}]
    gateway.apply(
        systems=[{"name": name, "namespace": "crm", "protocol": name} for name in ("human", "flow")],
        reachpoints=[
            declared("thing.make", "POST", "/make"),
            {"name": "ask.root", "system": "human", "description": "Asks.", "endpoint": {"question": "Well?"}},
            {"name": "ask.then_make", "system": "flow", "description": "Both.", "endpoint": {"steps": steps}},
        ],
    )
    paused = gateway.call("ask.then_make")
    question = Call.objects.get(target="ask.root")
    run("backup", file := tmp_path / "backup.zip")

    def ending():
        assert root.post(f"questions/{question.id}/answer", {"answer": "Yes."}).http == 200
        return gateway.wait(paused)["status"]

    assert ending() == "succeeded"
    gateway.server.stop_gateway()
    empty_store()
    run("restore", file)
    gateway.server.start_gateway()
    assert (ending(), upstream.count("/make")) == ("unknown", 1)


def test_a_restore_that_cannot_work_says_why_and_changes_nothing(store, use_keys, tmp_path):
    run("user", "create", "li", "--role", "member")
    run("backup", file := tmp_path / "backup.zip")
    (cut := tmp_path / "cut.zip").write_bytes(file.read_bytes()[:-100])
    with pytest.raises(CommandError, match="already exists"):
        run("backup", file)
    with pytest.raises(CommandError, match="not empty"):
        run("restore", file)
    empty_store()
    with pytest.raises(CommandError, match="is damaged"):
        run("restore", cut)
    use_keys(["another" * 6])
    with pytest.raises(ImproperlyConfigured, match="another master key"):
        run("restore", file)
    assert not User.objects.exists()


@pytest.mark.services
def test_a_move_from_sqlite_to_postgresql_and_a_rotation_there(sqlite_install, install, upstream, tmp_path):
    old = sqlite_install
    known, server = stock(old, upstream), old.serve("--no-jobs")
    system = {"namespace": "crm", "url": upstream.url, "auth": {"type": "bearer", "secret": SECRET}}
    assert server.client(known.root_key).request("PUT", "systems/backend", json=system).is_success
    pending = server.client(known.key).call("thing.make", {"n": 1}, user="张三")
    assert "in use" in old.attempt("masterkey", "rotate").stderr
    server.stop()
    old.run("backup", file := tmp_path / "move.zip")
    shutil.copy(old.folder / "home/master.key", install.folder / "home")
    assert install.environment["REACH_DATABASE_URL"].startswith("postgresql")
    assert "ledger is intact" in install.run_together(["restore", file, "--move"], ["masterkey", "rotate"])
    server = install.serve("--no-jobs")
    assert server.client(known.root_key).post(f"approvals/{pending['call_id']}/approve").http == 200
    assert server.client(known.key).wait(pending, user="张三")["ok"]
    assert upstream.last.headers["Authorization"] == f"Bearer {SECRET}"
    assert "in use" in install.attempt("masterkey", "rotate").stderr
    assert "intact" in install.run("audit", "verify")
