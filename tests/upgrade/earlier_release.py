"""What an earlier release's own binary has stored, and the settings that it took. `scripts/test-upgrade` runs these."""

import json
import os
import re
from pathlib import Path

import pytest
import yaml

from harness.app import HANG, OK, REJECT
from harness.chunks import assert_bodies, chunked, noise, prose
from harness.group import wait_shared
from harness.kafka import Record, numbered
from harness.sidecar import BINARY, merge, outrigger
from harness.util import MIB

SOURCE = Path(os.environ["EARLIER_RELEASE"])
EARLIER = SOURCE / "target/debug/outrigger"
REQUIRED = {"kafka": {"brokers": ["127.0.0.1:1"], "group": "g", "topics": ["t"]}, "app": {"url": "http://127.0.0.1:1/"}}
# As CHANGELOG.md lists them.
CHANGED_DEFAULTS = {"publish.encoding", "admin.listen"}


@pytest.fixture
def earlier(sidecar, dead_letter_topic):
    """Makes a sidecar of the earlier release, not started. Setting its `binary` upgrades it."""

    def make(**sections):
        made = sidecar(start=False, dead_letter={"topic": dead_letter_topic}, **sections)
        made.binary = EARLIER
        return made

    return make


def flat(settings, prefix=""):
    """Each value that is set, under its dotted name."""
    found = {}
    for key, value in settings.items() if isinstance(settings, dict) else enumerate(settings):
        if isinstance(value, dict | list):
            found |= flat(value, f"{prefix}{key}.")
        elif value is not None:
            found[f"{prefix}{key}"] = value
    return found


def settings_files():
    """Its example file as it is, and each piece of settings in its manual."""
    example = (SOURCE / "config/outrigger.yaml").read_text()
    yield pytest.param(example, id="example")
    sections = yaml.safe_load(example).keys()
    for page in [SOURCE / "README.md", *sorted(SOURCE.glob("docs/*.md"))]:
        for number, text in enumerate(re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL)):
            shown = None if "{{" in text else yaml.safe_load(text)
            if isinstance(shown, dict) and shown.keys() <= sections:
                yield pytest.param(yaml.safe_dump(merge(REQUIRED, shown)), id=f"{page.stem}-{number}")


@pytest.mark.parametrize("text", list(settings_files()))
def test_its_settings_mean_the_same(tmp_path, text):
    file, secret = tmp_path / "settings.yaml", tmp_path / "secret"
    secret.write_text("secret")
    # The files that the manual names are not on this machine.
    file.write_text(re.sub(r"(?m)^( *\w+_file: )/\S+", rf"\1{secret}", text))

    then, now = (
        flat(yaml.safe_load(outrigger("check", "--config", file, binary=binary).stdout)) for binary in (EARLIER, BINARY)
    )

    kept = then.keys() - CHANGED_DEFAULTS
    assert {name: now.get(name) for name in kept} == {name: then[name] for name in kept}


def test_its_ledger_spares_what_had_passed_a_stuck_record(kafka, topic, group, app, earlier):
    stuck = {5, 77, 400}
    records = kafka.produce(topic, numbered(1000))
    app.handler = lambda request: HANG if request.offset in stuck else OK
    running = earlier(app={"timeout": "1h"}, drain={"timeout": "200ms"}).start()
    running.wait_metric("records_settled_total", len(records) - len(stuck))
    running.stop()
    assert kafka.commits(group, topic)[0].metadata.startswith("or1:")

    app.handler, before, running.binary = lambda _: OK, len(app.requests), BINARY
    running.start()
    kafka.wait_caught_up(group, topic)

    assert sorted(request.offset for request in app.requests[before:]) == sorted(stuck)


@pytest.mark.parametrize("encoding", ["zlib", "deflate", "gzip", "zstd", "lz4", "lz4-block", "snappy", "none"])
def test_what_it_has_compressed_and_split_arrives_whole(topic, app, earlier, tmp_path, encoding):
    body, file = noise(2 * MIB) + prose(MIB), tmp_path / "message"
    file.write_bytes(body)
    running = earlier()
    running.cli("produce", "--topic", topic, "--encoding", encoding, file)

    running.binary = BINARY
    running.start()

    app.wait_delivered(1)
    assert_bodies(app, [body])


def test_its_dead_letters_are_listed_and_those_that_it_has_not_replayed_are(kafka, topic, group, app, earlier):
    large = noise(2 * MIB)
    small = [Record(b"%d" % number, key=b"k%d" % number, headers=[("number", str(number))]) for number in range(4)]
    records = kafka.produce(topic, [*small, *chunked(large, 4)])
    app.handler = lambda _: REJECT
    operator = earlier().start()
    kafka.wait_caught_up(group, topic)
    operator.stop()
    app.handler = lambda request: OK if request.offset in (0, 2) else REJECT
    operator.cli("dead-letters", "replay", expect=1)

    def listed():
        lines = operator.cli("dead-letters", "list", "--json").stdout.splitlines()
        return sorted(map(json.loads, lines), key=lambda letter: letter["offset"])

    then, operator.binary = listed(), BINARY
    now = listed()
    assert len(then) == 5
    assert [{field: letter[field] for field in then[0]} for letter in now] == then
    assert {letter["offset"] for letter in now if letter["state"] == "replayed"} == {0, 2}

    app.handler, before = lambda _: OK, len(app.requests)
    operator.cli("dead-letters", "replay")
    replayed = sorted(app.requests[before:], key=lambda request: request.offset)
    assert [request.offset for request in replayed] == [1, 3, records[-1].offset]
    assert [request.body for request in replayed] == [b"1", b"3", large]
    assert (replayed[0].key, replayed[0].header("kafka-header-number")) == (b"k1", "1")


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_a_rolling_upgrade_loses_and_repeats_nothing(kafka, topic, group, app, earlier, protocol):
    kafka.grow_topic(topic, 4)
    sidecars, records = [earlier(kafka={"protocol": protocol}).start() for _ in range(2)], []
    for running in sidecars:
        wait_shared(sidecars, 4)
        records += kafka.produce(topic, numbered(5000, keys=100, start=len(records)))
        running.stop()
        running.binary = BINARY
        running.start()

    wait_shared(sidecars, 4)
    records += kafka.produce(topic, numbered(5000, keys=100, start=len(records)))
    kafka.wait_caught_up(group, topic)
    app.assert_once_in_order(records)
