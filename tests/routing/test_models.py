"""Which models route, what they are told, and what happens while one cannot be had."""

import asyncio
import threading
from importlib.metadata import PackageNotFoundError

import pytest

from apps.routing import embedding, encoder, lessons, phrasebook
from apps.routing import router as routers
from apps.routing.embedding import EmbeddingModel, RouterUnavailable, load_model
from apps.routing.models import Embedding, Lesson
from tests.routing.office import CARDS, EVERYTHING, card
from tests.support.waiting import eventually


@pytest.fixture
def uncached(model, monkeypatch):
    """Other settings get a model of their own, and the one that the other tests share stays loaded."""
    book = phrasebook._embedded(model.encoder)
    monkeypatch.setattr(phrasebook, "_embedded", lambda _: book)  # Seconds of work for each prefix.
    monkeypatch.setattr(embedding, "_model_in", embedding._model_in.__wrapped__)


@pytest.mark.parametrize("text", ["where's my parcel", "Get the status of ticket TK-1001", "order"])
def test_the_english_model_reads_english(model, text):
    assert model.in_english(text) is not None


@pytest.mark.parametrize(
    "text", ["我的快递到哪了", "check my 工单", "Wo ist meine Bestellung geblieben", "где мой заказ", "พัสดุอยู่ไหน", "???"]
)
def test_the_english_model_is_spared_other_languages(model, text):
    assert model.in_english(text) is None


def test_a_point_described_in_chinese_is_found_among_english_ones(model, routing):
    cards = CARDS | {"leave.balance": card("leave.balance", "查询员工剩余的年假天数。")}
    router = routing(cards)
    for intent in ("how many vacation days do I have left", "我还剩几天年假"):
        assert router.decide_now(intent, None, frozenset(cards)).matches[0].name == "leave.balance"


def test_a_coined_name_does_not_hide_an_english_description_from_the_english_model(model, routing):
    coined = card("hdbcarpark.qryavail", "Free parking spaces.")
    assert not model.english.is_fluent_in(coined.headline)
    router = routing({coined.name: coined})
    intent, allowed = "where can I leave my car", frozenset([coined.name])
    by_main_model = router._snapshot.index.vectors[0] @ model.understand(intent).reading.vector
    assert router.search_now(intent, None, allowed, 1)[0].parts["meaning"] != pytest.approx(by_main_model, abs=0.01)


def test_the_english_model_is_asked_only_when_the_main_one_is_unsure(router, monkeypatch):
    asked, ask = [], EmbeddingModel.in_english
    monkeypatch.setattr(EmbeddingModel, "in_english", lambda self, text: asked.append(text) or ask(self, text))
    assert router.decide_now("track my parcel", {"order_id": "SO-1"}, EVERYTHING).verdict == "run"
    router.decide_now("that thing from before", None, EVERYTHING)
    assert asked == ["that thing from before"]


def test_intents_are_routed_while_the_english_model_is_on_its_way(model, store, monkeypatch):
    def slowly(_folder):
        arrived.wait(30)
        return model.english

    def meaning():
        return router.search_now("track my parcel", None, EVERYTHING, 1)[0].parts["meaning"]

    arrived, router = threading.Event(), routers.Router()
    monkeypatch.setattr(embedding, "_english_in", slowly)
    router.update(CARDS)
    router.start()
    try:
        eventually(lambda: router.state == "ready")
        assert router.decide_now("track my parcel", None, EVERYTHING).verdict == "run"
        alone = meaning()
        arrived.set()
        router.wait_until_ready()
        assert meaning() != pytest.approx(alone)
    finally:
        arrived.set()
        router.stop()


@pytest.mark.parametrize("failure", [encoder.ModelError, encoder.NotInstalled, RuntimeError])
def test_routing_goes_on_without_an_english_model(model, routing, settings, monkeypatch, caplog, failure):
    def fail(*_):
        raise failure("there is no network")

    monkeypatch.setattr(encoder, "_export", fail)
    settings.REACH_ENGLISH_MODEL = "someone/absent"
    assert routing().decide_now("track my parcel", None, EVERYTHING).matches[0].name == "shipment.track"
    assert "without REACH_ENGLISH_MODEL, which cannot be loaded: there is no network" in caplog.text


def test_prefixes_reach_the_model_and_everything_is_embedded_again(model, uncached, routing, settings, monkeypatch):
    lessons.keep_from_call("bot", "stock.query", "ask the purple giraffe")
    routing().stop()
    before = Embedding.objects.count()
    read, encode = [], encoder.Encoder.encode
    monkeypatch.setattr(encoder.Encoder, "encode", lambda self, text: read.append(text) or encode(self, text))
    settings.REACH_MODEL_QUERY_PREFIX, settings.REACH_MODEL_DOCUMENT_PREFIX = "query:", "passage:"
    decision = routing().decide_now("ask the purple giraffe now", None, EVERYTHING, agent="bot")
    assert f"passage: {CARDS['order.get'].headline}" in read
    assert {"query: ask the purple giraffe", "query: ask the purple giraffe now"} <= set(read)
    assert Embedding.objects.count() == before + 2 * len(CARDS) + 1
    assert decision.matches[0].name == Lesson.objects.get().point


def test_packages_that_arrive_after_the_start_are_taken_up(uncached, routing, monkeypatch, caplog):
    missing = {"onnxruntime"}

    def distribution(name):
        if name in missing:
            raise PackageNotFoundError(name)

    monkeypatch.setattr(encoder, "distribution", distribution)
    monkeypatch.setattr(routers, "RETRY_INSTALLED_S", 0.02)
    router = routing()
    with pytest.raises(RouterUnavailable, match=r"not installed yet \(onnxruntime\)|still loading"):
        router.decide_now("track my parcel", None, EVERYTHING)
    assert asyncio.run(router.search("track my parcel", None, EVERYTHING, 1))[0].name == "shipment.track"
    missing.clear()
    eventually(lambda: router.state == "ready")
    assert router.decide_now("track my parcel", None, EVERYTHING).verdict == "run"
    assert caplog.text == ""


def test_no_export_is_begun_before_its_packages_are_installed(settings, tmp_path, monkeypatch):
    def distribution(name):
        raise PackageNotFoundError(name)

    monkeypatch.setattr(encoder, "distribution", distribution)
    settings.REACH_MODEL, settings.REACH_MODEL_CACHE = settings.DEFAULT_MODEL, tmp_path
    with pytest.raises(RouterUnavailable, match="not installed yet"):
        load_model(threading.Event())
    assert not any(path.is_dir() for path in tmp_path.iterdir())
