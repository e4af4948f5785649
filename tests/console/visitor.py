"""Uses the console without a browser: it reads a page's forms, and sends them as a browser would."""

import re
from html import unescape
from html.parser import HTMLParser

from django.test import Client

from apps.console.templatetags.console import page_of


class Forms(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.found, self._open, self._is_template = [], None, False
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        attrs = dict(attributes)
        self._is_template |= tag == "template"
        if tag == "form":
            self.found.append({"action": attrs.get("action"), "values": {}, "names": set()})
        if self._is_template or not self.found or "disabled" in attrs:
            return
        form, name = self.found[-1], attrs.get("name")
        form["names"].add(name)
        if tag == "input" and (attrs.get("type") != "checkbox" or "checked" in attrs):
            value = attrs.get("value", "on" if "checked" in attrs else "")
            is_one_line = attrs.get("type", "text") == "text"
            form["values"].setdefault(name, []).append(value.replace("\n", "") if is_one_line else value)
        elif tag in ("textarea", "select"):
            self._open, form["values"][name] = (tag, name), []
        elif tag == "option" and self._open and ("selected" in attrs or not form["values"][self._open[1]]):
            form["values"][self._open[1]] = [attrs.get("value", "")]

    def handle_data(self, data):
        if self._open and self._open[0] == "textarea":
            self.found[-1]["values"][self._open[1]] = [data.removeprefix("\n").replace("\n", "\r\n")]

    def handle_endtag(self, tag):
        self._is_template &= tag != "template"
        self._open = None if tag in ("textarea", "select") else self._open


class Page:
    def __init__(self, visitor, response):
        self.visitor, self.response, self.status = visitor, response, response.status_code
        self.html = response.getvalue().decode()
        self.text = " ".join(unescape(re.sub(r"<[^>]*>", " ", self.html)).split())
        query = response.request.get("QUERY_STRING")
        self.url = response.request["PATH_INFO"] + (f"?{query}" if query else "")

    def form_with(self, name):
        return next(form for form in Forms(self.html).found if name in form["names"])

    def press(self, button, value=None, /, **typed):
        """Sends the first form that has this button or field."""
        form = self.form_with(button)
        pressed = {button: form["values"].get(button, "") if value is None else value}
        return self.visitor.post(form["action"] or self.url, {**form["values"], **pressed, **typed})


class Visitor:
    def __init__(self, user):
        self.client = Client()
        self.client.force_login(user)

    def get(self, url, /, **query):
        return Page(self, self.client.get(url, query or None, follow=True))

    def open(self, row, view="change"):
        return self.get(page_of(row, view))

    def post(self, url, data, **headers):
        return Page(self, self.client.post(url, data, follow=True, headers=headers))
