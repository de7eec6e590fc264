"""The settings in docs/recipes.md, with this machine's addresses and files in place of the page's."""

import json
import re
import subprocess

import pytest
import yaml
from confluent_kafka import Consumer

from harness.clouds import REGION, Aws, Azure, Google, as_json
from harness.kafka import JAVA, Record, numbered
from harness.secure import PLAIN_USERS, token
from harness.sidecar import merge
from harness.util import ROOT, unique, wait_until

pytest_plugins = ["harness.secure"]

PAGE = (ROOT / "docs" / "recipes.md").read_text()


def recipe(title, number=0):
    section = PAGE.split(f"\n## {title}")[1].split("\n## ")[0]
    return yaml.safe_load(re.findall(r"```yaml\n(.*?)```", section, re.DOTALL)[number])


class TestManagedServices:
    @pytest.fixture
    def kafka(self, secure_kafka):
        return secure_kafka

    @pytest.fixture
    def follow(self, authority, kafka, dead_letter_topic, sidecar, traffic):
        def follow(settings, listener, env=None, **sasl):
            local = {"kafka": {"brokers": [kafka.address(listener)], "sasl": sasl}}
            env = {"SSL_CERT_FILE": str(authority.ca_file), **(env or {})}
            made = sidecar(False, env, dead_letter={"topic": dead_letter_topic}, **merge(settings, local))
            made.cli("check", "--connect")
            made.start()
            traffic.assert_all_settles()

        return follow

    @pytest.mark.parametrize(("title", "kind"), [("Amazon", Aws), ("Azure", Azure), ("Google", Google)])
    def test_a_pods_identity(self, kafka, make_app, tmp_path, user, follow, title, kind):
        cloud = kind(make_app, tmp_path, user)
        kafka.judge.handler = cloud.judge

        follow(recipe(title), "CLOUD", cloud.env | {"AWS_REGION": REGION})

    @pytest.mark.parametrize(("title", "number"), [("Azure", 1), ("Confluent", 0)])
    def test_a_secret_in_a_file(self, tmp_path, follow, title, number):
        settings = recipe(title, number)
        (tmp_path / "password").write_text(PLAIN_USERS[settings["kafka"]["sasl"]["username"]] + "\n")

        follow(settings, "SASLTLS", password_file=tmp_path / "password")

    def test_an_identity_provider(self, make_app, tmp_path, user, follow):
        provider = make_app(lambda _: as_json({"access_token": token(user), "expires_in": 3600}))
        (tmp_path / "password").write_text("s3cret\n")

        follow(recipe("Confluent", 1), "SASLTLS", token_url=provider.url, password_file=tmp_path / "password")


def test_javas_default_consumer_shares_its_group_with_no_change(kafka, group, sidecar):
    topic = kafka.create_topic(partitions=2)
    tool = ["org.apache.kafka.tools.consumer.ConsoleConsumer", "--bootstrap-server", kafka.bootstrap]
    with subprocess.Popen([*JAVA, *tool, "--group", group, "--topic", topic], stderr=subprocess.DEVNULL) as old:
        try:
            describe = kafka.admin.describe_consumer_groups
            wait_until(lambda: describe([group])[group].result().members, "the Java consumer", 90)

            sidecar(kafka={"topics": [topic]}).wait_assigned(1, timeout=60)

            assert len(describe([group])[group].result().members) == 2
        finally:
            old.kill()


def test_taking_over_and_going_back_loses_nothing(kafka, group, app, sidecar):
    topic, sent, by_old = kafka.create_topic(partitions=4), [], []

    def old_consumer():
        consumer = Consumer(
            kafka.client_properties | {"group.id": group, "auto.offset.reset": "earliest", "heartbeat.interval.ms": 200}
        )
        consumer.subscribe([topic])
        return consumer

    def flow(consumer, until, records=8):
        def turn():
            sent.extend(kafka.produce(topic, numbered(records, start=len(sent))))
            by_old.extend((topic, each.partition(), each.offset()) for each in consumer.consume(1000, 0.1))
            return until()

        wait_until(turn, "the other consumer's turn", 60)

    old = old_consumer()
    flow(old, lambda: by_old)
    new = sidecar(start=False, kafka={"topics": [topic]})
    assert "assignor" in new.cli("check", "--connect", expect=None).stderr
    new.configure({"kafka": {"assignor": "range"}}).start()
    flow(old, lambda: app.successes)
    old.close()
    new.wait_assigned(4)

    old, before = old_consumer(), len(by_old)
    flow(old, lambda: len(by_old) > before)
    new.stop()
    flow(old, lambda: app.delivered | set(by_old) == {record.coordinates for record in sent}, records=0)
    old.close()

    assert len(app.successes) == len(app.delivered)


def test_debeziums_changes_arrive_in_order_and_without_tombstones(kafka, group, app, sidecar):
    prefix = unique("shop")
    settings = json.loads(
        json.dumps(recipe("Debezium")).replace("shop", prefix).replace("http://127.0.0.1:8080", app.origin)
    )
    changes = [Record(json.dumps({"op": op}), '{"id":7}') for op in "cud"]
    kafka.produce(kafka.create_topic(f"{prefix}.public.customers"), [*changes, Record(None, '{"id":7}')])
    kafka.produce(kafka.create_topic(f"{prefix}.public.orders"), [Record('{"op": "r"}', '{"id":1}')])

    sidecar(**settings)

    kafka.wait_caught_up(group, f"{prefix}.public.customers")
    app.wait_delivered(4)
    seen = {
        path: [each.json()["op"] for each in app.requests if each.path == path] for path in ("/customers", "/events")
    }
    assert seen == {"/customers": ["c", "u", "d"], "/events": ["r"]}
