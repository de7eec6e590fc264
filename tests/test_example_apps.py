"""The apps in examples/apps work, and the manual shows them as they are."""

import json

import pytest

from harness.kafka import Record
from harness.servers import BUILT, GUNICORN, serve
from harness.util import ROOT

EXAMPLES = ROOT / "examples" / "apps"
COMMANDS = {"app.py": [*GUNICORN, "app:app"], "app.mjs": ["node", "app.mjs"], "app.go": [BUILT / "example"]}


@pytest.mark.parametrize("name", COMMANDS)
def test_an_example_app_handles_orders_tombstones_and_binary_keys_and_rejects_bad_json(
    name, kafka, topic, group, dead_letter_topic, sidecar, tmp_path
):
    key = "zoë a+b %41 %u0041".encode() + bytes(range(256))
    values = ['{"item":"tea"}', "{", None, '{"item":"jam"}']
    tea, broken, tombstone, jam = kafka.produce(topic, [Record(value, key) for value in values])
    [typed_tombstone] = kafka.produce(topic, [Record(None, key, [("content-type", "application/json")])])
    with serve(COMMANDS[name], EXAMPLES, tmp_path) as server:
        sidecar(app={"url": server.url}, dead_letter={"topic": dead_letter_topic})
        kafka.wait_caught_up(group, topic)

    assert [line for line in server.output.read_text().splitlines() if topic in line] == [
        f'"{topic}/0/{record.offset}/{record.timestamp}" {key.hex()} {item}'
        for record, item in [(tea, "tea"), (tombstone, "deleted"), (jam, "jam"), (typed_tombstone, "deleted")]
    ]
    [letter] = kafka.read(dead_letter_topic)
    assert (letter.header("dead-letter-offset"), letter.header("dead-letter-reason")) == (
        str(broken.offset),
        "rejected",
    )


def test_the_manual_shows_every_example_app_as_it_is():
    manual = (ROOT / "docs" / "app-contract.md").read_text()
    assert {path.name for path in EXAMPLES.iterdir() if path.is_file()} == set(COMMANDS)
    assert [name for name in COMMANDS if f"\n{(EXAMPLES / name).read_text()}```\n" not in manual] == []


def test_the_manuals_pipeline_works_as_it_is_shown(kafka, topic, group, reply_topic, sidecar, tmp_path):
    folder = ROOT / "examples" / "pipeline"
    assert f"\n{(folder / 'price.py').read_text()}```\n" in (ROOT / "docs" / "pipelines.md").read_text()
    kafka.produce(topic, [Record(json.dumps({"item": "tea", "quantity": count}), "customer-7") for count in (0, 2)])

    with serve([*GUNICORN, "price:app"], folder, tmp_path) as server:
        sidecar(app={"url": server.url}, reply={"topic": reply_topic, "exactly_once": True})
        kafka.wait_caught_up(group, topic)

    [reply] = kafka.read_settled(reply_topic)
    assert (reply.key, json.loads(reply.value)) == (b"customer-7", {"item": "tea", "cents": 500})
