"""The schemas of the rig's orders, and a registry that has one of them."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from driver.broker import Topic
from harness.app import Answer, App


def _record(name: str, /, **fields: object) -> dict[str, Any]:
    return {"type": "record", "name": name, "fields": [{"name": name, "type": kind} for name, kind in fields.items()]}


def of_orders(topic: Topic) -> str:
    if topic.schema == "avro":
        lines = {"type": "array", "items": _record("Line", sku="string", title="string", count="int", price="double")}
        own = {"mark": "string", "id": "long", "customer": "string", "lines": lines, "inner": ["null", "Order"]}
        return json.dumps(_record("Order", **own, **{f"field_{n}": "int" for n in range(topic.wide)}))
    wide = "".join(f"int32 field_{n} = {6 + n};" for n in range(topic.wide))
    return f"""syntax = "proto3";
        message Order {{ string mark = 1; int64 id = 2; string customer = 3; repeated Line lines = 4; Order inner = 5;
            {wide} }}
        message Line {{ string sku = 1; string title = 2; int32 count = 3; double price = 4; }}"""


def of_documents(language: str) -> str:
    """For the rig's JSON, whose last item is empty."""
    if language == "avro":
        kinds = {"sku": "string", "name": "string", "count": "int", "price": "double", "gift": "boolean"}
        item = _record("Item", **{name: ["null", kind] for name, kind in kinds.items()})
        return json.dumps(_record("Document", mark="string", items={"type": "array", "items": item}, note="string"))
    return """syntax = "proto3"; message Document { string mark = 1; repeated Item items = 2; string note = 3; }
        message Item { string sku = 1; string name = 2; int32 count = 3; double price = 4; bool gift = 5; }"""


@contextmanager
def registry(language: str, schema: str) -> Iterator[str]:
    """Gives its URL. With no language there is none, and the URL is empty."""
    if not language:
        yield ""
        return
    document = json.dumps({"id": 1, "schemaType": language.upper(), "schema": schema}).encode()
    with App(lambda _: Answer(headers={"content-type": "application/json"}, body=document)) as served:
        yield served.origin
