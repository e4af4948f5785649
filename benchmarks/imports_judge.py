"""Holds a request against its OpenAPI document with openapi-core, which shares no code with the gateway."""

import json
import re
from urllib.parse import unquote

from jsonschema_path import SchemaPath
from openapi_core import V30RequestValidator, V31RequestValidator
from openapi_core.testing import MockRequest
from werkzeug.http import parse_cookie

HOST = "http://judge.test"
STYLES = {"ssv": "spaceDelimited", "pipes": "pipeDelimited"}


class Judge:
    def __init__(self, document):
        self._document = _as_openapi_3(document) if "swagger" in document else document
        self._is_31 = self._document["openapi"].startswith("3.1")

    def _follow(self, node):
        while "$ref" in node:
            steps, node = node["$ref"].split("/")[1:], self._document
            for step in steps:
                node = node[step]
        return node

    def faults(self, method, path, seen, params, *, full):
        """What is wrong with `seen` as a request for that operation that carries `params`."""
        segments = re.fullmatch(re.sub(r"\\\{.*?\\\}", "([^/]+)", re.escape(path)), seen.path)
        if seen.method != method or not segments:
            return [f"sent as {seen.method} {seen.path}"]
        item = self._document["paths"][path]
        operation = {**item[method.lower()], "security": [], "servers": [{"url": HOST}]}
        shared = item.get("parameters", [])
        document = {**self._document, "paths": {path: {"parameters": shared, method.lower(): operation}}}
        names = re.findall(r"\{(.*?)\}", path)
        request = MockRequest(
            HOST,
            method,
            path,
            path_pattern=path,
            args=list(seen.query.items()),
            view_args=dict(zip(names, map(unquote, segments.groups()), strict=True)),
            headers=dict(seen.headers),
            cookies=parse_cookie(seen.headers.get("Cookie", "")),
            data=seen.body,
            content_type=seen.headers.get("Content-Type", ""),
        )
        kind = V31RequestValidator if self._is_31 else V30RequestValidator
        readers = dict.fromkeys(("application/merge-patch+json", "*/*"), json.loads)
        try:
            errors = list(
                kind(SchemaPath.from_dict(document), extra_media_type_deserializers=readers).iter_errors(request)
            )
        except (TypeError, ValueError, AttributeError) as error:
            return [f"openapi-core failed: {error!r}"]
        faults = [f"{error}: {error.__cause__}"[:300] for error in errors]
        declared = [self._follow(parameter) for parameter in (*shared, *operation.get("parameters", ()))]
        return faults or [*self._strays(declared, seen, full=full), *_lost(params, request, seen)]

    def _strays(self, declared, seen, *, full):
        keys = set()
        for parameter in (parameter for parameter in declared if parameter["in"] == "query"):
            own = set(self._follow(parameter.get("schema", {})).get("properties", ())) | {parameter["name"]}
            keys |= own
            if full and own.isdisjoint(seen.query):
                yield f"{parameter['name']} cannot be sent"
        yield from (f"the query key {key} is not declared" for key in set(seen.query) - keys)


def _lost(params, request, seen):
    """Every text that was given must be found, undamaged, in what a server decodes."""
    body = seen.body.decode()
    if "json" in request.content_type:
        body = json.dumps(json.loads(body), ensure_ascii=False)
    elif "urlencoded" in request.content_type:
        body = unquote(body.replace("+", " "))
    arrived = "\n".join([*request.view_args.values(), *seen.query.values(), *seen.headers.values(), body])
    for text in _texts(params):
        if text not in arrived and json.dumps(text, ensure_ascii=False)[1:-1] not in arrived:
            yield f"the value {text!r} did not arrive"


def _texts(value):
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _texts(child)
    elif isinstance(value, str):
        yield value


def _as_openapi_3(document):
    """openapi-core reads only version 3. The schemas stay where and as they are."""

    def parameters(node):
        stated = node.get("parameters", [])
        return [document["parameters"][p["$ref"].rpartition("/")[2]] if "$ref" in p else p for p in stated]

    def schema(parameter):
        own = {word: value for word, value in parameter.items() if word not in ("name", "in", "required")}
        return {"type": "string", "format": "binary"} if own.get("type") == "file" else own

    def operation(item, stated):
        every = list({(p["in"], p["name"]): p for p in parameters(item) + parameters(stated)}.values())
        consumes = stated.get("consumes") or document.get("consumes") or ["application/json"]
        result = {"responses": {}, "parameters": []}
        for p in every:
            if p["in"] == "body":
                content = {name: {"schema": p["schema"]} for name in consumes}
                result["requestBody"] = {"required": p.get("required", False), "content": content}
            elif p["in"] != "formData":
                form = p.get("collectionFormat")
                style = {"explode": form == "multi"} | ({"style": STYLES[form]} if form in STYLES else {})
                result["parameters"].append({**p, "schema": schema(p), **style})
        if fields := [p for p in every if p["in"] == "formData"]:
            required = [p["name"] for p in fields if p.get("required")]
            form = {"type": "object", "properties": {p["name"]: schema(p) for p in fields}, "required": required}
            kinds = ["multipart/form-data", "application/x-www-form-urlencoded"]
            result["requestBody"] = {"required": bool(required), "content": {kind: {"schema": form} for kind in kinds}}
        return result

    paths = {
        path: {method: operation(item, stated) for method, stated in item.items() if method != "parameters"}
        for path, item in document["paths"].items()
    }
    return {"openapi": "3.0.3", "info": {}, "paths": paths, "definitions": document.get("definitions", {})}
