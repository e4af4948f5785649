"""Fills `${NAME}` in entries that are already parsed, so that a value can never become a key or a list."""

import re
from dataclasses import replace
from typing import Any
from urllib.parse import quote

from django.conf import settings

from apps.catalogue.manifest import ManifestEntry
from apps.catalogue.spec_places import Place, takes_secret, takes_text
from apps.catalogue.variables import NAME, Value
from apps.connectors.base import Fault
from apps.core.errors import Code, ReachError, in_mib
from apps.core.paths import ABSENT, dig
from apps.core.piecemeal import Piecemeal
from apps.registry.secrets import STORED, is_kept_elsewhere
from apps.registry.specs import NOT_ATTACHED

_MARK = re.compile(r"\$\$\{|\$\{(?:([^{}$]*)\})?")
_URL_PASSWORD = re.compile(r"[^/?#]*://[^/?#:]*:([^/?#]*)@")
_AS_TEXT = "For the text itself, write $${."


def escaped(node: Any) -> Any:
    """A document that filling turns into `node`."""
    if isinstance(node, dict):
        return {escaped(key): escaped(value) for key, value in node.items()}
    if isinstance(node, list):
        return list(map(escaped, node))
    return node.replace("${", "$${") if isinstance(node, str) else node


class Filling:
    def __init__(self, entries: list[ManifestEntry], values: dict[str, Value]) -> None:
        self.unfilled: list[Fault] = []  # Each stays as it is written.
        self._values = {name: value for name, value in values.items() if value.is_given}
        self._secret_names = {name for name, value in values.items() if value.is_secret}
        self._room = settings.REACH_MAX_FILE_BYTES  # For the values, each as often as it is used.
        self._open_uses: list[tuple[str, str]] = []  # A place that is shown and exported, and its variable.
        self._secret_places: list[str] = []  # In the entry that is being filled.
        self.entries = Piecemeal(map(self._entry, entries))

    @property
    def exposed(self) -> list[Fault]:
        problem = "is a secret, and would be shown here. It fills only a `secret`, or the password in a system's url."
        return [(place, f"${{{name}}} {problem}") for place, name in self._open_uses if name in self._secret_names]

    def _entry(self, entry: ManifestEntry) -> ManifestEntry:
        self._secret_places = []
        document = self._node(entry, (), entry.document)
        name = str(document["name"]) if "${" in entry.name else entry.name
        return replace(entry, name=name, document=document, filled_secrets=self._secret_places)

    def _node(self, entry: ManifestEntry, place: Place, node: Any) -> Any:
        if isinstance(node, dict):
            return {self._key(entry, place, key): self._node(entry, (*place, key), it) for key, it in node.items()}
        if isinstance(node, list):
            return [self._node(entry, (*place, index), item) for index, item in enumerate(node)]
        return self._text(entry, place, node) if isinstance(node, str) and "${" in node else node

    def _key(self, entry: ManifestEntry, place: Place, key: str) -> str:
        if "${" in key.replace("$${", ""):
            self.unfilled.append((_named(entry, (*place, key)), f"a variable cannot fill a key. {_AS_TEXT}"))
        return key.replace("$${", "${")

    def _text(self, entry: ManifestEntry, place: Place, text: str) -> Any:
        self._make_room(text)
        is_url = (entry.section, place) == ("systems", ("url",))
        password, used = self._password_in(text) if is_url else range(0), []

        def fill(mark: re.Match[str]) -> str:
            if mark[0] == "$${":
                return "${"
            if (name := mark[1] or "") not in self._values:
                self._note_unfilled(entry, place, name)
                return mark[0]
            value = self._values[name].text
            if mark.start() in password:
                self._secret_names.add(name)
                return quote(value, safe="")
            if is_url and mark.start() == 0 and (whole := _URL_PASSWORD.match(value)) and whole[1]:
                self._secret_names.add(name)  # Its password is taken out of the address, and stored.
            else:
                used.append(name)
            return value

        filled = _MARK.sub(fill, text)
        is_whole = bool(used) and text == f"${{{used[0]}}}"
        if used and takes_secret(entry.section, place) and (is_whole or not is_kept_elsewhere(filled)):
            return self._secret(place, filled, used)
        self._open_uses += ((_named(entry, place), name) for name in used)
        if is_whole and (typed := self._values[used[0]].typed) != filled:
            return filled if takes_text(entry.section, place) else typed
        return filled

    def _make_room(self, text: str) -> None:
        self._room -= sum(len(self._values[name].text) for name in _MARK.findall(text) if name in self._values)
        if self._room < 0:
            limit = in_mib(settings.REACH_MAX_FILE_BYTES)
            raise ReachError(Code.TOO_LARGE, f"The variables fill in more than {limit} (REACH_MAX_FILE_BYTES).")

    def _password_in(self, url: str) -> range:
        """Nowhere if a variable before it begins the path or the query, where a value would be shown."""
        if not (found := _URL_PASSWORD.match(url)):
            return range(0)
        before = _MARK.sub(lambda mark: self._values.get(mark[1], Value("")).text, url[: found.start(1)])
        return range(*found.span(1)) if _URL_PASSWORD.fullmatch(f"{before}@") else range(0)

    def _secret(self, place: Place, filled: str, names: list[str]) -> str:
        if any(self._values[name].text == STORED for name in names):  # Also where it fills only a part.
            return STORED
        if not (is_kept_elsewhere(filled) or filled == NOT_ATTACHED):
            self._secret_names.update(names)
            self._secret_places.append(".".join(map(str, place)))
        return filled

    def _note_unfilled(self, entry: ManifestEntry, place: Place, name: str) -> None:
        if _is_a_placeholder(entry, place, name):
            return
        if name in self._secret_names:
            problem = f"${{{name}}} has no value, since the environment variable {name} is empty or not set."
        elif re.fullmatch(NAME, name):
            problem = f"${{{name}}} has no value. Give it with --var, --vars or --secret. {_AS_TEXT}"
        else:
            problem = f"a variable is written ${{NAME}}, with letters, digits and underscores. {_AS_TEXT}"
        self.unfilled.append((_named(entry, place), problem))


def _is_a_placeholder(entry: ManifestEntry, place: Place, name: str) -> bool:
    """In `Refunded ${amount}`, a dollar sign stands before a template's own `{amount}`."""
    if place == ("response", "summary"):
        return bool(name) and not name.isupper()
    return place[:1] == ("endpoint",) and dig(entry.document, f"params_schema.properties.{name}") is not ABSENT


def _named(entry: ManifestEntry, place: Place) -> str:
    return ".".join([entry.place, *map(str, place)])
