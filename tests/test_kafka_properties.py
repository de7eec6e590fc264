"""Kafka settings either work or are refused at once by name, and a user's property wins over the sidecar's default."""

import pytest

from harness.kafka import numbered
from harness.util import free_port

NOBODY = f"127.0.0.1:{free_port()}"
TLS = {"enabled": True}
SASL = {"mechanism": "PLAIN", "username": "alice", "password": "alice-password"}

REFUSED = {
    "no-retries": ({"properties": {"retries": 0}}, "retries"),
    "no-retries-by-its-other-name": ({"properties": {"message.send.max.retries": 0}}, "message.send.max.retries"),
    "too-many-in-flight": ({"properties": {"max.in.flight": 10}}, "max.in.flight"),
    "unknown-scheme": ({"brokers": [f"kafka+ssl://{NOBODY}"]}, "kafka.brokers"),
    "tls-scheme-without-tls": ({"brokers": [f"SSL://{NOBODY}"]}, "kafka.brokers"),
    "plain-scheme-with-tls": ({"brokers": [f"PLAINTEXT://{NOBODY}"], "tls": TLS}, "kafka.brokers"),
    "plain-scheme-with-sasl": ({"brokers": [f"PLAINTEXT://{NOBODY}"], "sasl": SASL}, "kafka.brokers"),
    "port-too-high": ({"brokers": [NOBODY, "127.0.0.1:99999"]}, "kafka.brokers"),
    "port-not-a-number": ({"brokers": ["127.0.0.1:port"]}, "kafka.brokers"),
    "plaintext-beside-tls": ({"tls": TLS, "properties": {"security.protocol": "plaintext"}}, "security.protocol"),
    "heartbeat-as-long-as-the-session": (
        {"properties": {"heartbeat.interval.ms": 6000, "session.timeout.ms": 6000}},
        "heartbeat.interval.ms",
    ),
    "heartbeat-past-the-default-session": (
        {"properties": {"heartbeat.interval.ms": 60000, "session.timeout.ms": None}},
        "heartbeat.interval.ms",
    ),
}


@pytest.fixture
def kafka(proxied_kafka):
    return proxied_kafka


@pytest.mark.parametrize("case", REFUSED)
def test_settings_that_can_never_work_are_refused(make_sidecar, case):
    section, key = REFUSED[case]
    least = {
        "kafka": {"brokers": [NOBODY], "group": "g", "topics": ["t"]},
        "app": {"url": f"http://{NOBODY}/"},
        "dead_letter": {"topic": "dead-letters"},
    }
    settings = make_sidecar(least, {"kafka": section})

    for command in ("check", "run"):
        assert key in settings.cli(command, expect=2).stderr


def test_a_scheme_that_agrees_with_the_security_settings_works(kafka, dead_letter_topic, sidecar, traffic):
    brokers = [f"PLAINTEXT://{address}" for address in kafka.bootstrap.split(",")]

    sidecar(kafka={"brokers": brokers}, dead_letter={"topic": dead_letter_topic})

    traffic.assert_all_settles()


@pytest.mark.parametrize("name", ["max.partition.fetch.bytes", "fetch.message.max.bytes"])
def test_a_property_wins_over_the_default_under_any_of_its_names(kafka, topic, app, proxy, sidecar, name):
    sidecar(kafka={"brokers": [proxy.bootstrap], "properties": {name: 1_200_000}})

    app.wait_delivered(kafka.produce(topic, numbered(3)))

    assert proxy.partition_fetch_sizes == {1_200_000}


def test_a_default_makes_room_for_the_property_that_it_limits(dead_letter_topic, sidecar, traffic):
    # It lies above the sidecar's own `reconnect.backoff.max.ms`.
    sidecar(kafka={"properties": {"reconnect.backoff.ms": 5000}}, dead_letter={"topic": dead_letter_topic})

    traffic.assert_all_settles()
