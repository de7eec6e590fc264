"""`check --connect` names what is wrong, and changes nothing. Logins and rights are in test_security.py."""

import pytest
from confluent_kafka import Consumer

from harness.check import failed_check
from harness.kafka import numbered
from harness.util import free_port, unique, wait_until


def test_a_sound_setup_passes_and_is_left_untouched(kafka, topic, group, dead_letter_topic, app, sidecar):
    kafka.produce(topic, numbered(3))

    sidecar(start=False, dead_letter={"topic": dead_letter_topic}).cli("check", "--connect")

    assert app.requests == []
    assert kafka.committed(group, topic) == {}
    assert kafka.read(dead_letter_topic) == []


def test_it_does_not_disturb_a_running_group(kafka, topic, app, sidecar):
    running = sidecar()
    running.wait_assigned()
    rebalances = running.metric("rebalances_total")

    running.cli("check", "--connect")
    app.wait_delivered(kafka.produce(topic, numbered(3)))

    assert running.metric("rebalances_total") == rebalances


def test_an_unreachable_broker_is_named(sidecar):
    nobody = f"127.0.0.1:{free_port()}"

    assert nobody in failed_check(sidecar(start=False, kafka={"brokers": [nobody]}))


def test_every_missing_topic_and_an_absent_app_are_named_at_once(topic, app, sidecar):
    missing, dead_letter_topic = unique("missing"), unique("missing")
    app.stop()

    report = failed_check(sidecar(False, kafka={"topics": [topic, missing]}, dead_letter={"topic": dead_letter_topic}))

    assert missing in report and dead_letter_topic in report and f"127.0.0.1:{app.port}" in report


def test_a_pattern_must_match_a_topic(topic, sidecar):
    nothing = f"^{unique('missing')}.*"

    sidecar(start=False, kafka={"topics": [f"^{topic[:-1]}."]}).cli("check", "--connect")

    assert "kafka.topics: no topic matches" in failed_check(sidecar(start=False, kafka={"topics": [nothing]}))


def test_an_app_that_is_not_ready_is_named_with_its_answer(app, sidecar):
    app.handler = lambda _: 503

    report = failed_check(sidecar(start=False, app={"ready_url": f"{app.origin}/ready"}))

    assert any("/ready" in line and "503" in line for line in report.splitlines()), report


@pytest.mark.parametrize(
    ("theirs", "exit_code"), [("roundrobin", 1), ("range", 0)], ids=["surely-refused", "as-java-members-use"]
)
def test_a_group_with_another_assignor_is_named_with_the_setting(kafka, topic, group, sidecar, theirs, exit_code):
    member = Consumer({**kafka.client_properties, "group.id": group, "partition.assignment.strategy": theirs})
    member.subscribe([topic])
    try:
        wait_until(lambda: member.poll(0.05) is None and member.assignment(), "the other member to join")

        report = sidecar(start=False).cli("check", "--connect", expect=exit_code).stderr
        sidecar(start=False, kafka={"assignor": theirs}).cli("check", "--connect")
    finally:
        member.close()

    assert "kafka.assignor" in report and theirs in report


def test_a_dead_letter_topic_with_the_sources_limit_passes_with_no_warning(sidecar, dead_letter_topic):
    done = sidecar(start=False, dead_letter={"topic": dead_letter_topic}).cli("check", "--connect")

    assert "warning" not in done.stderr


def test_a_socket_in_a_missing_folder_is_named(sidecar, tmp_path):
    report = failed_check(sidecar(start=False, publish={"listen": f"unix:{tmp_path}/missing/publish.sock"}))

    assert "failed  publish.listen" in report


def test_a_remote_assignor_that_the_brokers_lack_is_named_by_the_run(sidecar):
    settings = {"protocol": "consumer", "properties": {"group.remote.assignor": "sticky"}}

    running = sidecar(start=False, kafka=settings).start(wait=False)

    assert running.wait_exit() == 1
    assert "assignor" in running.logs
