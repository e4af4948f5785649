"""Small OpenAPI documents, and what they become."""

import json

from apps.catalogue.importing.openapi.reader import read_openapi
from apps.registry.models import ReachPoint

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}
TEXTS = {"type": "array", "items": TEXT}


def openapi(paths, schemas=None, version="3.0.3", **more):
    components = {"schemas": schemas or {}, **more.pop("components", {})}
    return {"openapi": version, "info": {"title": "Shop"}, "paths": paths, "components": components, **more}


def swagger(paths, **more):
    return {"swagger": "2.0", "info": {"title": "Shop"}, "paths": paths, **more}


def operation(name="run", *parameters, **more):
    return {"operationId": name, "summary": f"Does {name}.", "parameters": list(parameters), **more}


def parameter(name, place="query", schema=TEXT, **more):
    return {"name": name, "in": place, "schema": schema, **more}


def body(schema, media_type="application/json", required=True, **more):
    return {"required": required, "content": {media_type: {"schema": schema, **more}}}


def fields(*required, **properties):
    return {"type": "object", "properties": properties, **({"required": list(required)} if required else {})}


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


def reply(schema):
    return {"200": {"description": "OK", "content": {"application/json": {"schema": schema}}}}


def offer_of(document, url=""):
    return read_openapi(json.loads(json.dumps(document)), "api.json", "shop", url)


def point_of(document):
    offer = offer_of(document)
    assert offer.skipped == []
    [only] = offer.operations
    return only.point


def stored(name):
    return ReachPoint.objects.get(name=name)
