"""Topics that grow, appear, or are deleted and made again lose nothing, wherever a new group starts."""

import pytest

from harness.app import HANG, OK
from harness.kafka import numbered
from harness.util import holds_for, unique, wait_until

QUICK_METADATA = {"topic.metadata.refresh.interval.ms": "500"}


@pytest.mark.parametrize(("start_from", "protocol"), [("latest", "classic"), ("latest", "consumer"), (None, None)])
def test_new_partitions_are_read_from_their_start(kafka, group, topic, app, sidecar, start_from, protocol):
    running = sidecar(kafka={"start_from": start_from, "protocol": protocol, "properties": QUICK_METADATA})
    wait_started(kafka, group, topic, running)

    # Frozen, it cannot find the partitions before they hold records.
    running.freeze()
    kafka.grow_topic(topic, 3)
    records = kafka.produce(topic, numbered(60, keys=12))
    running.thaw()
    assert {record.partition for record in records} == {0, 1, 2}
    kafka.wait_caught_up(group, topic)
    app.assert_once_in_order(records)


def test_partitions_added_while_a_latest_group_is_stopped_are_read_from_their_start(kafka, group, topic, app, sidecar):
    running = sidecar(kafka={"start_from": "latest"})
    wait_started(kafka, group, topic, running)
    running.stop()
    kafka.grow_topic(topic, 2)
    records = kafka.produce(topic, numbered(10, partition=1))
    running.start()
    kafka.wait_caught_up(group, topic)
    app.assert_once_in_order(records)


@pytest.mark.parametrize(
    ("pace", "refill", "start_from", "protocol"),
    [
        ("slowly", 20, "latest", "classic"),
        ("quickly", 20, "earliest", "classic"),
        ("quickly", 200, "latest", "classic"),
        ("unseen", 200, "earliest", "classic"),
        ("unseen", 200, "latest", "consumer"),
    ],
)
def test_a_topic_made_again_is_read_from_its_start(
    kafka, group, topic, app, sidecar, pace, refill, start_from, protocol
):
    properties = QUICK_METADATA if pace == "slowly" else {}
    running = sidecar(kafka={"start_from": start_from, "protocol": protocol, "properties": properties})
    wait_started(kafka, group, topic, running)
    # The ledger says that offsets 11 to 49 are settled, which is not true of the new topic.
    app.handler = lambda request: HANG if request.json() == {"n": 10} else OK
    kafka.produce(topic, numbered(50))
    app.wait_delivered(49)
    kafka.wait_committed(group, topic, {0: 10})

    if pace == "unseen":
        running.freeze()
    kafka.delete_topic(topic)
    if pace == "slowly":
        holds_for(2.5, lambda: running.running, "the sidecar outlives its topic")
    kafka.create_topic(topic)
    records = kafka.produce(topic, numbered(refill, keys=5, start=1000))
    if pace == "unseen":
        running.thaw()
    app.release()

    def missing():
        return {record.value for record in records} - {request.body for request in list(app.successes)}

    wait_until(lambda: not missing(), lambda: f"{len(missing())} records of the new topic")
    kafka.wait_committed(group, topic, {0: refill})


@pytest.mark.parametrize(("start_from", "protocol"), [("earliest", "consumer"), ("latest", "classic")])
def test_a_pattern_takes_in_matching_topics_old_and_new(kafka, group, app, sidecar, start_from, protocol):
    prefix = unique("orders")
    old, other = kafka.create_topic(f"{prefix}.eu"), kafka.create_topic(f"{prefix}-other")
    pattern = f"^{prefix}[.].*"
    running = sidecar(
        kafka={"topics": [pattern], "start_from": start_from, "protocol": protocol, "properties": QUICK_METADATA}
    )
    wait_started(kafka, group, old, running)

    running.freeze()
    new = kafka.create_topic(f"{prefix}.us")
    kafka.produce(other, numbered(10))
    records = kafka.produce(old, numbered(10)) + kafka.produce(new, numbered(10))
    running.thaw()
    for topic in (old, new):
        kafka.wait_caught_up(group, topic)
    app.assert_once_in_order(records)


def test_the_series_of_topics_that_are_deleted_under_a_pattern_go(kafka, app, sidecar):
    prefix = unique("jobs")
    kept, *deleted = topics = [kafka.create_topic(f"{prefix}-{n}") for n in range(4)]
    running = sidecar(kafka={"topics": [f"^{prefix}-.*"], "properties": QUICK_METADATA})
    for topic in topics:
        kafka.produce(topic, numbered(3))
    running.wait_metric("records_settled_total", 3 * len(topics))

    for topic in deleted:
        kafka.delete_topic(topic)

    def labelled():
        return {labels["topic"] for _, labels, _ in running.metrics().samples if "topic" in labels}

    wait_until(lambda: labelled() == {kept}, lambda: f"only the series of {kept}, not {labelled()}")
    assert running.metric("records_settled_total", topic=kept) == 3


def wait_started(kafka, group, topic, running):
    running.wait_assigned()
    if running.settings["kafka"].get("start_from") == "latest":
        kafka.wait_committed(group, topic, {0: 0})
